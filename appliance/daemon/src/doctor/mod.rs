//! Checking the machine and the ports against a configuration. `docs/doctor.md` lists the checks.
//!
//! It only reads, and takes no port's lock, so it may run beside the daemon.

mod machine;
mod port;
mod report;

use picket_xdp::Interface;

use self::machine::Kernel;
use self::port::Examination;
pub use self::report::Report;
use crate::config::Mode;
use crate::{Config, Error, ports};

/// Without a configuration there are no ports or cores to check.
pub fn examine(config: Option<&Config>) -> Report {
    let mut report = Report::default();
    let kernel = Kernel::running();
    let is_privileged = kernel.check(config.map_or(Mode::Wire, |config| config.mode), &mut report);
    let Some(config) = config else {
        report.on("configuration", None).advice(
            format!(
                "there is no {}, so no port or core was checked",
                Config::DEFAULT_PATH
            ),
            "picket doctor --config FILE",
        );
        return report;
    };
    let cores = machine::check_cores(config, &mut report);

    let mut interfaces = Vec::new();
    for port in &config.ports {
        let examined = Examination::of(&port.interface, config.mode, &cores, &kernel)
            .and_then(|examination| examination.run(&mut report));
        match examined {
            Ok(interface) => interfaces.push(interface),
            Err(error) => report.on("port", Some(&port.interface)).error(error),
        }
    }
    check_together(config, &interfaces, &mut report);
    let buffers = ports::buffers(config, cores.len().max(1), &interfaces);
    machine::check_memlock(buffers, &interfaces, is_privileged, &mut report);
    machine::check_room_for_flows(config, &mut report);
    report
}

fn check_together(config: &Config, interfaces: &[Interface], report: &mut Report) {
    if interfaces.len() < config.ports.len() {
        return;
    }
    match ports::find(config) {
        Ok(_) => {}
        Err(Error::UnequalMtus {
            small,
            small_mtu,
            large,
            large_mtu,
        }) => report.on("mtu", Some(&small)).fault(
            format!("{small_mtu}, but {large} has {large_mtu}, and a wire needs them equal"),
            format!("ip link set dev {} mtu {large_mtu}", ports::quoted(&small)),
        ),
        Err(error) => report.on("port", None).error(error),
    }
}
