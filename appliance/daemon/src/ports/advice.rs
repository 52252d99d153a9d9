//! What a port's owner should change, for the log of `picket run` and for `picket doctor`.

use std::net::IpAddr;
use std::path::Path;

use picket_netdev::{Channels, Ethtool, Link, Netlink, PeerOffloads, XdpMode, peer_offloads};
use picket_xdp::{Interface, Port};

use crate::Error;

/// Logs what is probably a mistake, but is not picket's to change.
pub fn log_warnings(port: &mut Port) -> Result<(), Error> {
    let link = port.link()?;
    let name = &link.name;
    if let Some(address) =
        global_address(port.interface())?.filter(|_| port.own_addresses().is_none())
    {
        log::warn!(
            "{name} has the address {address}, which nothing can reach while it is a port of the \
             wire; remove it with `ip address flush dev {name}`, or set `mode = \"routed\"`"
        );
    }
    let is_generic = link.xdp.is_some_and(|xdp| xdp.mode == XdpMode::Generic);
    let commands = commands_for_native_xdp(port.interface());
    if is_generic && !commands.is_empty() {
        log::warn!(
            "{name}: for native XDP, {}",
            reconfigure(port.interface(), &commands)
        );
    }
    warn_of_peer(&link);
    Ok(())
}

pub fn global_address(interface: &Interface) -> Result<Option<IpAddr>, Error> {
    let addresses = Netlink::open().and_then(|mut netlink| netlink.addresses());
    let mut addresses = addresses
        .map_err(Error::system("list the addresses"))?
        .into_iter();
    let found = addresses.find(|own| own.is_global && own.interface == interface.index);
    Ok(found.map(|own| own.address))
}

pub fn channels(interface: &Interface) -> Option<Channels> {
    Ethtool::open().ok()?.channels(&interface.name).ok()?
}

/// The most queues that the port can have while it runs native XDP.
pub fn most_queues(interface: &Interface, channels: Channels) -> u32 {
    let (driver, most) = (
        interface.driver,
        channels.max_combined.max(channels.max_receive),
    );
    if driver.has_fixed_queues {
        channels.queues.receive
    } else if driver.native_needs_spare_queues {
        1.max(most / 2)
    } else {
        most
    }
}

/// The command that gives a port `count` queues of the type that it has now. Drivers refuse the
/// other type, and a mixture.
pub fn set_queues(name: &str, channels: Channels, count: u32) -> String {
    let setting = if channels.combined == 0 {
        format!("rx {count} tx {}", count.min(channels.max_transmit))
    } else if channels.queues.receive.max(channels.queues.transmit) > channels.combined {
        format!("combined {count} rx 0 tx 0")
    } else {
        format!("combined {count}")
    };
    format!("ethtool -L {} {setting}", quoted(name))
}

pub fn set_mtu(name: &str, mtu: u32) -> String {
    format!("ip link set dev {} mtu {mtu}", quoted(name))
}

/// The commands that bring a port within its driver's limits for native XDP.
pub fn commands_for_native_xdp(interface: &Interface) -> Vec<String> {
    let too_many = channels(interface)
        .filter(|_| interface.driver.native_needs_spare_queues)
        .and_then(|channels| {
            let (most, queues) = (most_queues(interface, channels), channels.queues);
            let fits = queues.receive <= most && queues.receive == queues.transmit;
            (!fits).then(|| set_queues(&interface.name, channels, most.min(queues.receive)))
        });
    let mtu_limit = interface
        .driver
        .native_max_mtu
        .filter(|&limit| interface.mtu > limit);
    let too_long = mtu_limit.map(|limit| set_mtu(&interface.name, limit));
    too_many.into_iter().chain(too_long).collect()
}

/// How to run `commands` on a port, which must be detached first if it has a program. The kernel
/// refuses to remove a queue that has a socket, and virtio_net refuses any change of its queues.
pub fn reconfigure(interface: &Interface, commands: &[String]) -> String {
    let link = Netlink::open().and_then(|mut netlink| netlink.link(interface.index));
    if !matches!(link, Ok(Some(Link { xdp: Some(_), .. }))) {
        return commands.join(" && ");
    }
    let detach = format!("picket detach {}", quoted(&interface.name));
    let all = [&[detach], commands].concat().join(" && ");
    format!("stop picket, run `{all}`, and start picket again")
}

/// The arguments of `ethtool -K` for a veth's peer.
pub const CHECKSUM_FIX: &str = "tx off";
pub const VLAN_FIX: &str = "txvlan off tx-vlan-stag-hw-insert off";

/// The start of the command that switches a peer's offloads.
pub fn peer_ethtool(name: &str, namespace: Option<&Path>) -> String {
    let enter = namespace.map(|path| format!("nsenter --net={} ", quoted(&path.to_string_lossy())));
    format!("{}ethtool -K {}", enter.unwrap_or_default(), quoted(name))
}

fn warn_of_peer(link: &Link) {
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

/// Quotes a name for a shell, so that a printed command is safe to paste.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}
