//! Finding the ports' interfaces, and refusing those that cannot work.

use picket_netdev::Netlink;
use picket_xdp::Interface;

use crate::config::Mode;
use crate::{Config, Error};

pub fn find(config: &Config) -> Result<Vec<Interface>, Error> {
    let names = config.ports.iter().map(|port| port.interface.as_str());
    find_named(names, config.mode)
}

/// Finds the interfaces and checks that they can work together.
pub fn find_named<'a>(
    names: impl IntoIterator<Item = &'a str>,
    mode: Mode,
) -> Result<Vec<Interface>, Error> {
    let found = names.into_iter().map(Interface::find);
    let interfaces = found.collect::<Result<Vec<_>, _>>()?;
    interfaces.iter().try_for_each(check_kind)?;
    for (at, one) in interfaces.iter().enumerate() {
        for other in &interfaces[at + 1..] {
            if one.index == other.index {
                let (one, other) = (one.name.clone(), other.name.clone());
                return Err(Error::SameInterface { one, other });
            }
            if mode == Mode::Wire {
                equal_mtus((&one.name, one.mtu), (&other.name, other.mtu))?;
            }
        }
    }
    Ok(interfaces)
}

/// Accepts NICs, veths and taps. A bond runs its XDP program on its members, whose frames cannot
/// reach a socket on the bond. Other stacked interfaces deliver merged frames and unfinished
/// checksums.
pub fn check_kind(interface: &Interface) -> Result<(), Error> {
    let name = interface.name.clone();
    let member = Netlink::open().and_then(|mut netlink| netlink.first_member(interface.index));
    let member = member.map_err(Error::system("list the interfaces"))?;
    let instead = match (interface.kind.as_deref(), member) {
        (None | Some("veth" | "tun"), None) => return Ok(()),
        // Azure's accelerated networking and virtio's failover make such a NIC.
        (None, Some(member)) => return Err(Error::HasMember { name, member }),
        (_, Some(member)) => format!("take a NIC such as {member} out of it, and name that"),
        (Some("vlan"), _) => {
            "name the NIC beneath it: a wire judges the frames of every VLAN".into()
        }
        (Some("macvlan" | "macvtap" | "ipvlan" | "ipvtap"), _) => "name the NIC beneath it".into(),
        _ => "name a NIC, a veth or a tap".into(),
    };
    let kind = interface.kind.clone().unwrap_or_default();
    Err(Error::UnsupportedKind {
        name,
        kind,
        instead,
    })
}

pub fn equal_mtus(one: (&str, u32), other: (&str, u32)) -> Result<(), Error> {
    if one.1 == other.1 {
        return Ok(());
    }
    let (small, large) = if one.1 < other.1 {
        (one, other)
    } else {
        (other, one)
    };
    Err(Error::UnequalMtus {
        small: small.0.into(),
        small_mtu: small.1,
        large: large.0.into(),
        large_mtu: large.1,
    })
}
