//! What is near: the ports' settings, the host's addresses, and the neighbours' Ethernet addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::{HashMap, HashSet};
use picket_xdp::{Address, Netlink};

use super::Berth;

pub type Mac = [u8; 6];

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

/// A port, as its neighbours see it.
pub struct Face {
    pub mac: Mac,
    pub mtu: u32,
    /// The sources of its ICMP errors.
    pub v4: IpAddr,
    pub v6: Option<IpAddr>,
}

#[derive(Default)]
pub struct Vicinity {
    /// By port.
    pub faces: Vec<Face>,
    neighbours: HashMap<Neighbour, Entry>,
    own: HashSet<IpAddr>,
    /// Some of the host's addresses are not in the ports' programs.
    is_incomplete: bool,
}

impl Vicinity {
    /// Also brings the addresses in the ports' programs from those of `before` up to date.
    pub fn read(netlink: &mut Netlink, berths: &[Berth], before: &Self) -> io::Result<Self> {
        let mut addresses = netlink.addresses()?;
        addresses.retain(|own| !own.address.is_loopback());
        let mut faces = Vec::new();
        for berth in berths {
            let link = netlink.link(berth.interface)?.unwrap_or_default();
            let source = |is_v6| source(&addresses, berth.interface, is_v6);
            faces.push(Face {
                mac: link.mac,
                mtu: link.mtu,
                v4: source(false).unwrap_or(UNNUMBERED.into()),
                v6: source(true),
            });
        }
        let neighbours = netlink.neighbours()?.into_iter().filter_map(|found| {
            let port = berths
                .iter()
                .position(|berth| berth.interface == found.interface)?;
            let neighbour = Neighbour {
                port: port as u8,
                address: found.address,
            };
            let earlier = before.neighbours.get(&neighbour);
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
            faces,
            neighbours: neighbours.collect(),
            own: addresses.iter().map(|own| own.address).collect(),
            is_incomplete: false,
        };
        now.is_incomplete = !now.announce(berths, before);
        if now.is_incomplete && !before.is_incomplete {
            log::error!(
                "some of this host's addresses cannot be reached by the ports; the limit is {} in each family",
                picket_xdp::OwnAddresses::LIMIT
            );
        }
        Ok(now)
    }

    /// Says whether the programs took every address.
    fn announce(&self, berths: &[Berth], before: &Self) -> bool {
        let mut took_all = true;
        for Berth { own, .. } in berths {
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

    /// The neighbour's address, which from now on counts as in use.
    #[inline]
    pub fn resolve(&self, neighbour: Neighbour) -> Option<Mac> {
        let entry = self.neighbours.get(&neighbour)?;
        // Writing every time would pass the cache line from worker to worker.
        if !entry.was_used.load(Relaxed) {
            entry.was_used.store(true, Relaxed);
        }
        Some(entry.mac)
    }

    pub fn knows(&self, neighbour: Neighbour) -> bool {
        self.neighbours.contains_key(&neighbour)
    }

    /// The stale neighbours that have been used since the last call.
    pub fn take_doubtful(&self) -> impl Iterator<Item = Neighbour> {
        let entries = self.neighbours.iter();
        let doubtful =
            entries.filter(|(_, entry)| entry.was_used.swap(false, Relaxed) && entry.is_stale);
        doubtful.map(|(neighbour, _)| *neighbour)
    }
}

/// The port's own global address, or else another interface's, or else the port's link-local one.
fn source(addresses: &[Address], interface: u32, is_v6: bool) -> Option<IpAddr> {
    let usable = |own: &&Address| {
        own.address.is_ipv6() == is_v6 && (own.is_global || own.interface == interface)
    };
    let best = addresses
        .iter()
        .filter(usable)
        .min_by_key(|own| (!own.is_global, own.interface != interface));
    best.map(|own| own.address)
}
