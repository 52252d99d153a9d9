//! The usual layout: two hosts with a box between them.

use anyhow::Result;

use crate::{Link, Netns, veth};

/// Three namespaces in a row, all links up and none with an address:
///
/// ```text
/// east [eth0] ---- [eth1] border [eth2] ---- [eth0] west
/// ```
#[derive(Clone, Debug)]
pub struct Wire {
    /// The eastern host's `eth0`.
    pub east: Link,
    /// The western host's `eth0`.
    pub west: Link,
    pub border: Netns,
    /// The box's `eth1`.
    pub east_port: Link,
    /// The box's `eth2`.
    pub west_port: Link,
}

impl Wire {
    /// Builds the layout from veths with `queues` queues each way.
    pub fn new(queues: u32) -> Result<Self> {
        let border = Netns::new()?;
        let (east, east_port) = Self::plug_host(&border, "eth1", queues)?;
        let (west, west_port) = Self::plug_host(&border, "eth2", queues)?;
        Ok(Self {
            east,
            west,
            border,
            east_port,
            west_port,
        })
    }

    /// Connects a new host to a new port of `border`. Returns the host's `eth0` and the port.
    pub fn plug_host(border: &Netns, port: &str, queues: u32) -> Result<(Link, Link)> {
        let (host, port) = veth((&Netns::new()?, "eth0"), (border, port), queues)?;
        Self::plug(host, port)
    }

    /// Brings up a veth pair between a host and a port of a box, or of a switch in front of one.
    pub fn plug(host: Link, port: Link) -> Result<(Link, Link)> {
        // A veth offloads checksums and VLAN tags, though no hardware fills them in. With the offloads
        // off, frames arrive as they would from a cable.
        let offloads = [
            "tx-checksum-ip-generic",
            "tx-checksum-sctp",
            "tx-vlan-hw-insert",
            "tx-vlan-stag-hw-insert",
        ];
        host.set_offloads(&offloads, false)?;
        host.up()?;
        port.up()?;
        Ok((host, port))
    }

    /// Sets the MTU of all four interfaces.
    pub fn set_mtu(&self, mtu: u32) -> Result<()> {
        [&self.east, &self.east_port, &self.west_port, &self.west]
            .iter()
            .try_for_each(|link| link.set_mtu(mtu))
    }
}
