//! Checks whether the box fails open or closed.

use picket_engine::settings::Mode;

use super::report::Report;
use crate::{Config, ports};

pub fn check(config: &Config, report: &mut Report) {
    let entry = report.on("if-stopped", None);
    let is_auditing = config.settings().enforcement.mode == Mode::Audit;
    let is_taken = ports::present(config)
        .any(|port| ports::link_of(&port).is_ok_and(|link| picket_xdp::is_marked(&link)));
    let is_left_open = ports::present(config).any(|port| picket_xdp::may_fail_open(&port))
        || picket_xdp::left_open().is_ok_and(|names| !names.is_empty());
    match ports::why_closed_at_start(config) {
        Some(why) if is_left_open => entry.fault(
            format!("the ports fail open, but the box should fail closed, since {why}"),
            "send picket SIGHUP, or start it",
        ),
        Some(why) if is_auditing => entry.ok(format!("fails closed even in audit mode, since {why}")),
        Some(why) => entry.ok(format!("fails closed, since {why}: nothing passes while picket is not running")),
        None if is_taken && !ports::fails_open(config) => entry.advice(
            "the ports fail closed, but the configuration says audit",
            "send picket SIGHUP, or start it, and read the problems in its status",
        ),
        None if ports::lacks_ipv6_forwarding(config) => entry.fault(
            "only IPv4 fails open, since this kernel forwards IPv6 on all interfaces or on none",
            "run `sysctl -w net.ipv6.conf.all.forwarding=1`, and put that setting in /etc/sysctl.d; \
             an interface that needs router advertisements also needs accept_ra = 2",
        ),
        None => entry.ok("fails open, since it audits: the kernel passes all traffic while picket is not running"),
    }
}
