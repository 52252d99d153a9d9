//! Locking the ports and attaching picket's program to them.

use picket_netdev::{Link, XdpMode};
use picket_xdp::{Interface, Port};

use crate::config::{self, Mode};
use crate::{Config, Error};

/// Reserves the interfaces. It changes nothing.
pub fn claim(config: &Config, interfaces: &[Interface]) -> Result<Vec<Port>, Error> {
    let claim = |(interface, settings): (&Interface, &config::Port)| {
        if config.mode == Mode::Wire {
            return Ok(Port::claim(interface.clone())?);
        }
        let mut port = Port::claim_routed(interface.clone(), settings.host_services.clone())?;
        match port.link()? {
            Link {
                is_member: true,
                name,
                ..
            } => Err(Error::Member { name }),
            _ => Ok(port),
        }
    };
    interfaces.iter().zip(&config.ports).map(claim).collect()
}

/// Attaches to every port, also those after one that fails, so that as many as possible are closed.
pub fn attach(ports: &mut [Port]) -> Result<Vec<XdpMode>, Error> {
    let modes: Vec<_> = ports.iter_mut().map(Port::attach).collect();
    Ok(modes.into_iter().collect::<Result<_, _>>()?)
}

/// Whether a port has other queues than when it was found, so that it must be claimed again. Some
/// drivers change their queues when they get a program, or report them only once they are up.
pub fn queues_changed(ports: &mut [Port]) -> bool {
    ports.iter_mut().any(|port| {
        let queues = port.link().ok().and_then(|link| link.queues().ok());
        let Interface {
            name,
            queues: found,
            ..
        } = port.interface();
        let changed = queues.is_some_and(|queues| queues != *found);
        if changed {
            log::warn!("{name}: the number of queues changed; binding again");
        }
        changed
    })
}
