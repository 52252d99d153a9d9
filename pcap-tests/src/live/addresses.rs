//! The addresses of the two hosts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub const EAST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 1, 0, 10));
pub const WEST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 2, 0, 20));
pub const EAST6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, 0x10));
pub const WEST6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 2, 0, 0, 0, 0, 0, 0x20));

/// The eastern and the western host's address, in each family.
pub const FAMILIES: [(IpAddr, IpAddr); 2] = [(EAST, WEST), (EAST6, WEST6)];

pub fn at(address: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(address, port)
}
