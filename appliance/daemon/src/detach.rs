//! Changes to the ports that are made while no daemon runs.

use picket_xdp::{Detached, Interface};

use crate::config::Mode;
use crate::ports::{Stack, read_stacking};
use crate::{Config, Error};

/// Returns an interface to the kernel, in the state in which picket found it.
pub fn detach(name: &str) -> Result<Detached, Error> {
    match Interface::find(name) {
        Err(picket_xdp::Error::NoInterface { .. }) if picket_xdp::was_routed_port(name) => {
            picket_xdp::detach_missing(name)?;
            Ok(Detached::HandedBack)
        }
        found => Ok(picket_xdp::detach(found?)?),
    }
}

/// The interfaces that a configuration names, and the NICs beneath its bonds and VLANs.
pub fn interfaces_of(config: &Config) -> Result<Vec<String>, Error> {
    let names = config.interfaces().map(|(_, name)| name.into());
    with_nics(names.collect(), |_| config.mode == Mode::Routed)
}

/// `names`, and the members of the bonds among them. The NIC beneath a VLAN is not added, since it
/// may carry other ports.
pub fn with_members(names: Vec<String>) -> Result<Vec<String>, Error> {
    with_nics(names, |stack| stack.vlan.is_none())
}

fn with_nics(
    mut names: Vec<String>,
    wanted: impl Fn(&Stack) -> bool,
) -> Result<Vec<String>, Error> {
    let stacking = read_stacking()?;
    let stacks = (names.iter()).filter_map(|name| Stack::find(name, Mode::Routed, &stacking).ok());
    for nic in Vec::from_iter(stacks.filter(wanted).flat_map(|stack| stack.nics)) {
        if !names.contains(&nic.name) {
            names.push(nic.name);
        }
    }
    Ok(names)
}

/// Sets the ports of a paired wire down if no daemon has them, so that the switches stop sending
/// to it. The next daemon sets them up again. Returns their names.
pub fn withdraw(config: &Config) -> Result<Vec<&str>, Error> {
    let mut withdrawn = Vec::new();
    if config.paired && config.mode == Mode::Wire {
        for (_, name) in config.interfaces() {
            match Interface::find(name).and_then(picket_xdp::withdraw) {
                Err(picket_xdp::Error::PortInUse { .. }) => break,
                // The other members must still go down.
                Err(error @ picket_xdp::Error::NoInterface { .. }) => log::warn!("{error}"),
                done => withdrawn.extend(done?.then_some(name)),
            }
        }
    }
    Ok(withdrawn)
}
