//! The four switches, which are bridges in one namespace.

use std::net::IpAddr;

use anyhow::Result;
use picket_lab::{Link, Netns, Wire, veth};

use super::Mode;
use crate::live::{FAMILIES, Host, gateway_of};

/// A box's cables, in the order of its interfaces.
#[derive(Clone, Copy, Debug)]
pub enum Cable {
    Nats,
    East,
    West,
    Vrrp,
}

impl Cable {
    pub const ALL: [Self; 4] = [Self::Nats, Self::East, Self::West, Self::Vrrp];

    pub(super) fn switch(self) -> &'static str {
        ["nats", "east", "west", "vrrp"][self as usize]
    }
}

pub struct Network {
    pub netns: Netns,
}

impl Network {
    pub fn new() -> Result<Self> {
        let netns = Netns::new()?;
        for cable in Cable::ALL {
            netns.bridge(cable.switch(), &[])?;
        }
        Ok(Self { netns })
    }

    pub fn add_management_address(&self, address: IpAddr) -> Result<()> {
        let switch = self.netns.link(Cable::Nats.switch())?;
        // Otherwise a port that is taken off the switch would still reach this address.
        self.netns.sysctl("net/ipv4/conf/all/arp_ignore", "1")?;
        self.netns.exec(&format!(
            "ip link set {} address 02:00:00:00:00:01",
            switch.name()
        ))?;
        switch.add_address(&format!("{address}/24"))
    }

    /// Connects a new `interface` to a new port of a switch, and returns both.
    pub fn plug(
        &self,
        cable: Cable,
        port: &str,
        interface: (&Netns, &str),
    ) -> Result<(Link, Link)> {
        let (port, interface) = veth((&self.netns, port), interface, 2)?;
        let (port, interface) = Wire::plug(port, interface)?;
        let (name, switch) = (port.name(), cable.switch());
        self.netns
            .exec(&format!("ip link set {name} master {switch}"))?;
        Ok((port, interface))
    }

    pub fn plug_hosts(&self, mode: Mode) -> Result<(Host, Host)> {
        let plug = |cable: Cable, addresses: [IpAddr; 2]| {
            let name = format!("{}-host", cable.switch());
            let (port, link) = self.plug(cable, &name, (&Netns::new()?, "eth0"))?;
            let (link, _) = Wire::plug(link, port)?;
            let host = Host::new(&link)?;
            for (address, everywhere) in addresses.into_iter().zip(["0.0.0.0/0", "::/0"]) {
                host.add_address(address)?;
                if mode == Mode::Routed {
                    link.add_route(everywhere, Some(gateway_of(address)))?;
                }
            }
            anyhow::Ok(host)
        };
        let east = plug(Cable::East, FAMILIES.map(|(east, _)| east))?;
        Ok((east, plug(Cable::West, FAMILIES.map(|(_, west)| west))?))
    }
}
