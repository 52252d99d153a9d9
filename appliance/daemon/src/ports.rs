//! Taking the configured interfaces over.

use std::path::Path;

use picket_engine::Setup;
use picket_netdev::{Link, Netlink, PeerOffloads, XdpMode, peer_offloads};
use picket_xdp::{Interface, Pool, Port};

use crate::config::Mode;
use crate::dataplane::Router;
use crate::{Config, Error};

/// Finds the interfaces and checks that they can work together.
pub fn find(config: &Config) -> Result<Vec<Interface>, Error> {
    let found = config
        .ports
        .iter()
        .map(|port| Interface::find(&port.interface));
    let interfaces = found.collect::<Result<Vec<_>, _>>()?;
    for (at, one) in interfaces.iter().enumerate() {
        for other in &interfaces[at + 1..] {
            if one.index == other.index {
                let (one, other) = (one.name.clone(), other.name.clone());
                return Err(Error::SameInterface { one, other });
            }
            if config.mode == Mode::Wire {
                equal_mtus((&one.name, one.mtu), (&other.name, other.mtu))?;
            }
        }
    }
    Ok(interfaces)
}

/// Enough that neither held fragments nor full pools and transmit rings can starve a queue.
pub fn buffers(config: &Config, workers: usize, interfaces: &[Interface]) -> usize {
    let ring = config.xdp.ring_size.0 as usize;
    let queues: usize = interfaces
        .iter()
        .map(|port| port.queues.receive as usize)
        .sum();
    let waiting = if config.mode == Mode::Routed {
        Router::capacity(config.first_ports().count())
    } else {
        0
    };
    let on_their_way = ring * interfaces.len() + Pool::CAPACITY + waiting;
    queues * ring + workers * on_their_way + Setup::held_buffers(&config.settings(), workers)
}

/// Reserves the interfaces, changing nothing.
pub fn claim(mode: Mode, interfaces: &[Interface]) -> Result<Vec<Port>, Error> {
    let claim = |interface: &Interface| {
        if mode == Mode::Wire {
            return Ok(Port::claim(interface.clone())?);
        }
        let mut port = Port::claim_routed(interface.clone())?;
        match port.link()? {
            Link {
                is_member: true,
                name,
                ..
            } => Err(Error::Member { name }),
            _ => Ok(port),
        }
    };
    interfaces.iter().map(claim).collect()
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

/// Closes every port, also those after one that fails.
pub fn close(ports: &mut [Port]) -> Result<Vec<XdpMode>, Error> {
    let modes: Vec<_> = ports.iter_mut().map(Port::attach).collect();
    Ok(modes.into_iter().collect::<Result<_, _>>()?)
}

/// Warns of what is probably a mistake, but is not picket's to change.
pub fn advise(port: &mut Port) -> Result<(), Error> {
    let link = port.link()?;
    let addresses = Netlink::open().and_then(|mut netlink| netlink.addresses());
    let mut addresses = addresses
        .map_err(Error::system("list the addresses"))?
        .into_iter();
    let found = addresses.find(|own| own.is_global && own.interface == port.interface().index);
    if let Some(address) = found
        .filter(|_| port.own_addresses().is_none())
        .map(|own| own.address)
    {
        log::warn!(
            "{name} has the address {address}, which nothing can reach while it is a port of the \
             wire; remove it with `ip address flush dev {name}`, or set `mode = \"routed\"`",
            name = link.name
        );
    }
    advise_on_peer(&link);
    Ok(())
}

/// What to give `ethtool -K` for a veth's peer.
pub const CHECKSUM_FIX: &str = "tx off";
pub const VLAN_FIX: &str = "txvlan off tx-vlan-stag-hw-insert off";

/// The start of the command that switches a peer's offloads.
pub fn peer_ethtool(name: &str, namespace: Option<&Path>) -> String {
    let enter = namespace.map(|path| format!("nsenter --net={} ", quoted(&path.to_string_lossy())));
    format!("{}ethtool -K {}", enter.unwrap_or_default(), quoted(name))
}

fn advise_on_peer(link: &Link) {
    let port = &link.name;
    match peer_offloads(link) {
        PeerOffloads::NotAVeth => {}
        PeerOffloads::OutOfSight => log::info!(
            "{port} is a veth whose peer picket cannot see; unless its checksum and VLAN offload \
             are off, TCP, UDP and tags fail: run `ethtool -K PEER {CHECKSUM_FIX} {VLAN_FIX}`"
        ),
        PeerOffloads::Seen {
            name,
            namespace,
            checksum,
            vlan,
        } => {
            let ethtool = peer_ethtool(&name, namespace.as_deref());
            if checksum {
                log::warn!(
                    "{port}: its veth peer {name} has checksum offload on, so ping will work and \
                     TCP and UDP will not; run `{ethtool} {CHECKSUM_FIX}`"
                );
            }
            if vlan {
                log::warn!(
                    "{port}: its veth peer {name} has VLAN offload on, so its frames lose their \
                     tags; run `{ethtool} {VLAN_FIX}`"
                );
            }
        }
    }
}

/// A name that someone else chose, as one word of a command to paste.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}
