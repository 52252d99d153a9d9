//! Stops the kernel from forwarding to or from a routed port, whatever its settings.
//!
//! There are two guards. Both outlive the process, and either is enough between two ports.
//!
//! - A routing rule, just after the one for local addresses, discards what came in by the port.
//! - A traffic control filter drops what leaves by the port if it came in by any interface, whether
//!   it was routed or bridged. Frames from AF_XDP sockets do not pass through the filter.
//!
//! Turning `forwarding` off would last only until something turned it on. A port that
//! [fails open](crate::bypass) has neither guard.

use std::io;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::route::RouteProtocol;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use picket_netdev::Netlink;

use crate::error::Context;
use crate::filter::{Filter, Hook};
use crate::{Error, sys};

const NEEDS: &str = "CAP_NET_ADMIN and CAP_BPF";

/// Adds whichever of an interface's guards are missing, and returns whether any was.
pub fn install(netlink: &mut Netlink, index: u32, name: &str) -> Result<bool, Error> {
    let mut was_missing = install_rules(netlink, name)?;
    if !Hook::Egress.has_filter(netlink, index) {
        Filter::DropForwarded.install(netlink, index, name)?;
        was_missing = true;
    }
    Ok(was_missing)
}

/// The interface need not exist.
pub fn install_rules(netlink: &mut Netlink, name: &str) -> Result<bool, Error> {
    let mut was_missing = false;
    for rule in rules(name) {
        match netlink.request(Message::NewRule(rule), NLM_F_CREATE | NLM_F_EXCL) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
            other => other.doing_with(
                NEEDS,
                format!("add a routing rule for {name}, which needs a kernel with CONFIG_IP_MULTIPLE_TABLES and CONFIG_IPV6_MULTIPLE_TABLES"),
            )?,
        };
        was_missing = true;
    }
    Ok(was_missing)
}

pub fn remove(netlink: &mut Netlink, index: u32, name: &str) -> Result<(), Error> {
    remove_rules(netlink, name)?;
    Hook::Egress.remove_filter(netlink, index, name)
}

/// The rules go by the interface's name, and so outlast the interface.
pub fn remove_rules(netlink: &mut Netlink, name: &str) -> Result<(), Error> {
    for rule in rules(name) {
        match netlink.request(Message::DelRule(rule), 0).map(drop) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            other => other.doing_with(NEEDS, format!("remove the routing rule for {name}"))?,
        }
    }
    Ok(())
}

/// `ip rule add priority 1 iif NAME blackhole protocol kernel`, for each family that the kernel has.
fn rules(name: &str) -> impl Iterator<Item = RuleMessage> {
    let exists = |family: &AddressFamily| {
        let error = sys::socket(u8::from(*family).into(), libc::SOCK_DGRAM).err();
        error.and_then(|error| error.raw_os_error()) != Some(libc::EAFNOSUPPORT)
    };
    let families = [AddressFamily::Inet, AddressFamily::Inet6];
    families.into_iter().filter(exists).map(move |family| {
        let mut rule = RuleMessage::default();
        rule.header.family = family;
        rule.header.action = RuleAction::Blackhole;
        rule.attributes = vec![
            RuleAttribute::Iifname(name.into()),
            RuleAttribute::Priority(1),
            // Network managers remove rules that they did not make, but leave the kernel's.
            RuleAttribute::Protocol(RouteProtocol::Kernel),
        ];
        rule
    })
}
