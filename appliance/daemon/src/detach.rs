//! Changes to the ports that are made while no daemon runs.

use picket_xdp::{Detached, Interface};

use crate::config::Mode;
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
