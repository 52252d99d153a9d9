//! Checking the machine and the ports against a configuration. `docs/doctor.md` lists the checks.
//!
//! [`examine`] only reads, and takes no port's lock, so it may run beside the daemon.

mod cable;
mod failure;
mod loopback;
mod machine;
mod port;
mod report;
mod role;

use picket_xdp::Interface;

pub use self::loopback::test_loopback;
use self::machine::Kernel;
use self::port::PortChecks;
pub use self::report::Report;
use crate::config::Mode;
use crate::ports::{self, Attempt, Demand, Plan, Stack, Topology, advice};
use crate::{Config, Error};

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
            "name the configuration with --config",
        );
        return report;
    };
    let cores = machine::check_cores(config, &mut report);

    let (mut interfaces, mut found_all) = (Vec::<Interface>::new(), true);
    for (_, name) in config.interfaces() {
        let mut examine_port = || -> Result<(), Error> {
            let stack = Stack::find(name, config.mode, &ports::read_stacking()?)?;
            role::check(&stack, config.mode, &mut report)?;
            for nic in stack.nics {
                if interfaces.iter().all(|seen| seen.index != nic.index) {
                    interfaces
                        .push(PortChecks::new(nic, config, &cores, &kernel)?.run(&mut report)?);
                }
            }
            Ok(())
        };
        if let Err(error) = examine_port() {
            found_all = false;
            report.on("port", Some(name)).error(error);
        }
    }
    if found_all {
        check_together(config, &interfaces, &mut report);
    }
    match Plan::new(
        config.xdp,
        Demand::of(config, cores.len().max(1)),
        &interfaces,
    ) {
        Ok(plan) => {
            machine::check_memory(&plan, config, &mut report);
            machine::check_memlock(plan.umem.locked_bytes(), is_privileged, &mut report);
        }
        Err(error) => report.on("memlock", None).error(error),
    }
    machine::check_room_for_flows(config, &mut report);
    failure::check(config, &mut report);
    report
}

fn check_together(config: &Config, interfaces: &[Interface], report: &mut Report) {
    match Topology::find(config, Attempt::First) {
        Ok(_) => {}
        Err(Error::UnequalMtus {
            small,
            small_mtu,
            large,
            large_mtu,
        }) => {
            let port = interfaces.iter().find(|port| port.name == small);
            let commands = [advice::set_mtu(&small, large_mtu)];
            // A driver with a limit may refuse a larger MTU while it runs an XDP program.
            let fix = match port.filter(|port| port.driver.native_max_mtu.is_some()) {
                Some(port) => advice::reconfigure(port, &commands),
                None => commands.concat(),
            };
            let message =
                format!("{small_mtu}, but {large} has {large_mtu}, and a wire needs them equal");
            report.on("mtu", Some(&small)).fault(message, fix);
        }
        Err(error) => report.on("port", None).error(error),
    }
}
