//! Locking the ports and attaching picket's program to them.

use picket_netdev::{Stacking, XdpMode};
use picket_xdp::{Interface, Port, Stacked};

use super::topology::Topology;
use crate::config::Mode;
use crate::{Config, Error};

/// The interfaces that a session holds.
pub struct Claimed {
    /// As in [`Topology::nics`].
    pub nics: Vec<Port>,
    /// By port. `None` unless it is a bond or a VLAN.
    pub stacked: Vec<Option<Stacked>>,
    /// The members of a wire whose partners are missing. They stay closed and down.
    pub unpaired: Vec<Port>,
}

impl Claimed {
    /// Reserves the interfaces. It changes nothing.
    pub fn new(config: &Config, topology: &Topology) -> Result<Self, Error> {
        let services = |table: usize| config.ports[table].host_services.clone();
        let claim_nic = |(at, nic): (usize, &Interface)| {
            if config.mode == Mode::Wire {
                return Port::claim(nic.clone());
            }
            let tags = Vec::from_iter(topology.ports_on(at).map(|(_, stack)| stack.vlan));
            let own = topology.ports_on(at).find(|(_, stack)| stack.is_nic());
            let services = own.map(|(port, _)| services(port.table));
            Port::claim_routed(nic.clone(), &tags, services.unwrap_or_default())
        };
        let nics = topology.nics.iter().enumerate().map(claim_nic);
        let mut claimed = Self {
            nics: nics.collect::<Result<_, _>>()?,
            stacked: Vec::new(),
            unpaired: Vec::new(),
        };
        for port in &topology.ports {
            let mut stacked = None;
            if let Some(stack) = &port.stack {
                let interface = stack.interface.clone();
                if !stack.is_nic() {
                    stacked = Some(Stacked::claim(interface, services(port.table))?);
                } else if port.nics.is_empty() {
                    claimed.unpaired.push(Port::claim(interface)?);
                }
            }
            claimed.stacked.push(stacked);
        }
        Ok(claimed)
    }

    /// Closes as many interfaces as possible, even if one fails, and only then sets bonds and VLANs
    /// up. Returns each NIC's mode.
    pub fn attach(&mut self) -> Result<Vec<XdpMode>, Error> {
        let mut closed = Vec::from_iter(self.stacked.iter_mut().flatten().map(Stacked::close));
        closed.extend((self.unpaired.iter_mut()).map(|nic| nic.attach_held_down().map(drop)));
        let modes = attach(&mut self.nics)?;
        closed.into_iter().collect::<Result<(), _>>()?;
        // A VLAN cannot come up before the bond beneath it, which may be a later port.
        let ports = self.stacked.iter_mut().flatten();
        for port in Vec::from_iter(ports.filter_map(|port| port.set_up().is_err().then_some(port)))
        {
            if let Err(error) = port.set_up() {
                log::warn!("{error}; set the bond beneath it up");
            }
        }
        Ok(modes)
    }

    /// Leaves to the kernel the VLANs on the NICs that have an interface and are not ports.
    pub fn pass_other_vlans(&mut self, stacking: &Stacking) -> Result<(), Error> {
        for nic in &mut self.nics {
            nic.pass_to_host(stacking.vlans_over(nic.interface().index))?;
        }
        Ok(())
    }
}

/// Attaches to every port, also those after one that fails, so that as many as possible are closed.
pub fn attach(ports: &mut [Port]) -> Result<Vec<XdpMode>, Error> {
    let modes: Vec<_> = ports.iter_mut().map(Port::attach).collect();
    Ok(modes.into_iter().collect::<Result<_, _>>()?)
}

/// Whether a port has other queues than when it was found, so that it must be claimed again. Some
/// drivers change their queues when they get a program, or report them only once they are up.
pub fn queues_changed<'a>(ports: impl IntoIterator<Item = &'a mut Port>) -> bool {
    ports.into_iter().any(|port| {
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
