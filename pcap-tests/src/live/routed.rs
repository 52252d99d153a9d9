//! A testbed whose box is the hosts' router.

use std::net::IpAddr;

use anyhow::Result;
use ipnet::IpNet;
use picket_lab::{Link, Wire};

use super::{EAST, EAST6, Host, Testbed, WEST, WEST6};

/// The box's address on a host's link: the first of the host's /24 or /64.
pub fn gateway_of(host: IpAddr) -> IpAddr {
    match subnet_of(host).network() {
        IpAddr::V4(v4) => IpAddr::V4((v4.to_bits() + 1).into()),
        IpAddr::V6(v6) => IpAddr::V6((v6.to_bits() + 1).into()),
    }
}

fn subnet_of(host: IpAddr) -> IpNet {
    IpNet::new_assert(host, if host.is_ipv4() { 24 } else { 64 })
}

fn connect(host: &Link, port: &Link, addresses: [IpAddr; 2]) -> Result<()> {
    for (address, everywhere) in addresses.into_iter().zip(["0.0.0.0/0", "::/0"]) {
        let gateway = gateway_of(address);
        port.add_address(&format!("{gateway}/{}", subnet_of(address).prefix_len()))?;
        host.add_route(everywhere, Some(gateway))?;
    }
    Ok(())
}

impl Testbed {
    pub fn routed(policy: &str) -> Result<Self> {
        let testbed = Self::new(policy)?;
        testbed.edit_config(|text| format!("mode = \"routed\"\n{text}"))?;
        connect(&testbed.wire.east, &testbed.wire.east_port, [EAST, EAST6])?;
        connect(&testbed.wire.west, &testbed.wire.west_port, [WEST, WEST6])?;
        Ok(testbed)
    }

    /// Connects a host with an address in each family to a new interface of the box.
    pub fn add_interface(&self, name: &str, addresses: [IpAddr; 2]) -> Result<Host> {
        let (link, port) = Wire::plug_host(&self.wire.border, name, 2)?;
        let host = Host::new(&link)?;
        addresses
            .iter()
            .try_for_each(|address| host.add_address(*address))?;
        connect(&link, &port, addresses)?;
        Ok(host)
    }

    /// Like [`Testbed::add_interface`], and also makes the interface a port with `cluster` behind it.
    pub fn add_port(&self, name: &str, cluster: &str, addresses: [IpAddr; 2]) -> Result<Host> {
        self.edit_config(|text| {
            format!("{text}\n[[port]]\ninterface = {name:?}\ncluster = {cluster:?}\n")
        })?;
        self.add_interface(name, addresses)
    }
}
