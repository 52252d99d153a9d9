//! The host's own addresses: as the kernel lists them, and as a routed port's program knows them.

use std::io;
use std::net::IpAddr;

use crate::Netlink;
use crate::attributes::{self, u32_at};
use crate::bpf::{Map, MapType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub interface: u32,
    pub address: IpAddr,
    /// It has meaning beyond its link.
    pub is_global: bool,
}

impl Netlink {
    /// The addresses of every interface, each one's primary address first.
    pub fn addresses(&mut self) -> io::Result<Vec<Address>> {
        let mut all = Vec::new();
        // ifaddrmsg: family, prefix length, flags, scope, index
        self.dump(libc::RTM_GETADDR, [0; 8], |header, rest| {
            let find = |wanted| attributes::each(rest).find(|(kind, _)| *kind == wanted);
            // Where there are both, the second is the far end's.
            let found = find(libc::IFA_LOCAL).or_else(|| find(libc::IFA_ADDRESS));
            let address = found.and_then(|(_, value)| attributes::address(value));
            all.extend(address.map(|address| Address {
                interface: u32_at(header, 4),
                address,
                is_global: header[3] < libc::RT_SCOPE_LINK,
            }));
            Ok(())
        })?;
        Ok(all)
    }
}

/// The destinations that a program passes to the host. A stale one opens no way across the box,
/// since the [guards](crate::guard) keep the host from forwarding.
pub struct OwnAddresses {
    pub(crate) v4: Map<4>,
    pub(crate) v6: Map<16>,
}

impl OwnAddresses {
    /// The most addresses of each family.
    pub const LIMIT: u32 = 4096;

    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            v4: Map::new(MapType::Hash, Self::LIMIT)?,
            v6: Map::new(MapType::Hash, Self::LIMIT)?,
        })
    }

    pub fn insert(&self, address: IpAddr) -> io::Result<()> {
        match address {
            IpAddr::V4(v4) => self.v4.insert(v4.octets(), 1),
            IpAddr::V6(v6) => self.v6.insert(v6.octets(), 1),
        }
    }

    pub fn remove(&self, address: IpAddr) -> io::Result<()> {
        match address {
            IpAddr::V4(v4) => self.v4.remove(v4.octets()),
            IpAddr::V6(v6) => self.v6.remove(v6.octets()),
        }
    }
}
