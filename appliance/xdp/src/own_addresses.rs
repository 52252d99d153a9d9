//! The host's own addresses, in maps that a routed port's XDP program reads.

use std::io;
use std::net::IpAddr;

use crate::bpf::{Map, MapType};

/// The destinations that a program passes to the host. A stale entry lets nothing cross the box,
/// because the [guards](crate::guard) stop the host from forwarding.
pub struct OwnAddresses {
    pub(crate) v4: Map<4>,
    pub(crate) v6: Map<16>,
}

impl OwnAddresses {
    /// The maximum number of addresses in each family.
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
