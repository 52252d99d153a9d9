//! Changes to the ports that are made while no daemon runs.

use picket_xdp::Detached;

use crate::{Config, Error, config};

/// Returns an interface to the kernel, in the state in which picket found it.
pub fn detach(interface: &str) -> Result<Detached, Error> {
    Ok(picket_xdp::detach(picket_xdp::Interface::find(interface)?)?)
}

/// Sets the ports of a paired wire down if no daemon has them, so that the switches stop sending
/// to it. The next daemon sets them up again. Returns their names.
pub fn withdraw(config: &Config) -> Result<Vec<&str>, Error> {
    let mut withdrawn = Vec::new();
    if config.paired && config.mode == config::Mode::Wire {
        for port in &config.ports {
            match picket_xdp::withdraw(picket_xdp::Interface::find(&port.interface)?) {
                Err(picket_xdp::Error::PortInUse { .. }) => break,
                done => withdrawn.extend(done?.then_some(&*port.interface)),
            }
        }
    }
    Ok(withdrawn)
}
