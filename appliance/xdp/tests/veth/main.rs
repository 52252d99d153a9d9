//! Real sockets and programs on veths, in namespaces of the tests' own.

mod frames;
mod lock;
mod ports;

use anyhow::Result;
use picket_lab::{Netns, veth};
use picket_netdev::XdpMode;
use picket_xdp::{Interface, Port};

/// A namespace where no host speaks, with both ends of a cable: `near` and `far`, both down.
fn cable(queues: u32, mtu: u32) -> Result<Netns> {
    let netns = Netns::new()?;
    netns.sysctl("net/ipv6/conf/default/disable_ipv6", "1")?;
    let (near, far) = veth((&netns, "near"), (&netns, "far"), queues)?;
    near.set_mtu(mtu)?;
    far.set_mtu(mtu)?;
    Ok(netns)
}

fn closed(name: &str) -> Result<Port> {
    let mut port = Port::claim(Interface::find(name)?)?;
    assert_eq!(port.attach()?, XdpMode::Native);
    Ok(port)
}
