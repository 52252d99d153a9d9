//! A snapshot of the neighbour table, the ports' link settings and the host's addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::{HashMap, HashSet};
use picket_netdev::{Address, Netlink};

use super::datagram::Mac;
use super::port::{RoutedNic, RoutedPort};

/// The source of ICMP from a router that has no IPv4 address (RFC 7600).
const UNNUMBERED: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Neighbour {
    pub port: u8,
    pub address: IpAddr,
}

struct Entry {
    mac: Mac,
    is_stale: bool,
    /// Set by the workers, and shared with the same neighbour's entry in later snapshots.
    was_used: Arc<AtomicBool>,
}

/// A port's addresses and MTU.
pub struct PortLink {
    pub mac: Mac,
    pub mtu: u32,
    /// The sources of its ICMP errors.
    pub v4: IpAddr,
    pub v6: Option<IpAddr>,
}

#[derive(Default)]
pub struct Neighbours {
    /// By port.
    pub links: Vec<PortLink>,
    entries: HashMap<Neighbour, Entry>,
    own: HashSet<IpAddr>,
    /// Some of the host's addresses are not in the ports' programs.
    is_incomplete: bool,
}

impl Neighbours {
    /// Reads a new snapshot, and updates the host's addresses in the ports' XDP programs.
    pub fn read(
        netlink: &mut Netlink,
        ports: &[RoutedPort],
        nics: &[RoutedNic],
        before: &Self,
    ) -> io::Result<Self> {
        let mut addresses = netlink.addresses()?;
        addresses.retain(|own| !own.address.is_loopback());
        let mut links = Vec::new();
        for port in ports {
            let link = port.interface.map(|index| netlink.link(index));
            let link = link.transpose()?.flatten().unwrap_or_default();
            let source = |is_v6| source(&addresses, port.interface, is_v6);
            links.push(PortLink {
                mac: link.mac,
                mtu: link.mtu,
                v4: source(false).unwrap_or(UNNUMBERED.into()),
                v6: source(true),
            });
        }
        let neighbours = netlink.neighbours()?.into_iter().filter_map(|found| {
            let port = ports
                .iter()
                .position(|port| port.interface == Some(found.interface))?;
            let neighbour = Neighbour {
                port: port as u8,
                address: found.address,
            };
            let earlier = before.entries.get(&neighbour);
            let was_used = earlier
                .map(|entry| entry.was_used.clone())
                .unwrap_or_default();
            Some((
                neighbour,
                Entry {
                    mac: found.mac,
                    is_stale: found.is_stale,
                    was_used,
                },
            ))
        });
        let mut now = Self {
            links,
            entries: neighbours.collect(),
            own: addresses.iter().map(|own| own.address).collect(),
            is_incomplete: false,
        };
        now.is_incomplete = !now.update_programs(nics, before);
        if now.is_incomplete && !before.is_incomplete {
            log::error!(
                "some of this host's addresses cannot be reached by the ports; the limit is {} in each family",
                picket_xdp::OwnAddresses::LIMIT
            );
        }
        Ok(now)
    }

    /// True if every address fitted in the programs' maps.
    fn update_programs(&self, nics: &[RoutedNic], before: &Self) -> bool {
        let mut took_all = true;
        for RoutedNic { own, .. } in nics {
            for &gone in before.own.difference(&self.own) {
                // It fails only for an address that there was no room for.
                let _ = own.remove(gone);
            }
            for &address in &self.own {
                if before.is_incomplete || !before.own.contains(&address) {
                    took_all &= own.insert(address).is_ok();
                }
            }
        }
        took_all
    }

    /// The neighbour's Ethernet address. This marks the neighbour as in use.
    #[inline]
    pub fn resolve(&self, neighbour: Neighbour) -> Option<Mac> {
        let entry = self.entries.get(&neighbour)?;
        // Writing every time would pass the cache line from worker to worker.
        if !entry.was_used.load(Relaxed) {
            entry.was_used.store(true, Relaxed);
        }
        Some(entry.mac)
    }

    pub fn knows(&self, neighbour: Neighbour) -> bool {
        self.entries.contains_key(&neighbour)
    }

    /// The stale neighbours that have been used since the last call.
    pub fn take_stale_in_use(&self) -> impl Iterator<Item = Neighbour> {
        let entries = self.entries.iter();
        let stale =
            entries.filter(|(_, entry)| entry.was_used.swap(false, Relaxed) && entry.is_stale);
        stale.map(|(neighbour, _)| *neighbour)
    }
}

/// The port's own global address, or else another interface's, or else the port's link-local one.
fn source(addresses: &[Address], interface: Option<u32>, is_v6: bool) -> Option<IpAddr> {
    let usable = |own: &&Address| {
        own.address.is_ipv6() == is_v6 && (own.is_global || Some(own.interface) == interface)
    };
    let best = addresses
        .iter()
        .filter(usable)
        .min_by_key(|own| (!own.is_global, Some(own.interface) != interface));
    best.map(|own| own.address)
}
