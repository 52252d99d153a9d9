//! The clusters that scenarios start from.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// `web` may reach `db` on port 443 and ping it. Nothing else is allowed.
pub const POLICY: &str = include_str!("world.toml");

/// One address in each family: `10.n.s.h` and `fd00:n:s::h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host(pub u8, pub u8, pub u8);

pub const WEB: Host = Host(1, 0, 5);
pub const BATCH: Host = Host(1, 0, 6);
/// In east's pod range, but no known pod has it.
pub const UNKNOWN_POD: Host = Host(1, 0, 99);
pub const EAST_NODE: Host = Host(1, 1, 1);
pub const EAST_ROUTER: Host = Host(1, 1, 254);
pub const DB: Host = Host(2, 0, 20);
pub const CACHE: Host = Host(2, 0, 21);
pub const WEST_NODE: Host = Host(2, 1, 1);
pub const WEST_ROUTER: Host = Host(2, 1, 254);
/// In no cluster.
pub const OUTSIDER: Host = Host(99, 0, 1);

impl Host {
    pub fn address(self, is_v6: bool) -> IpAddr {
        let Self(net, subnet, host) = self;
        if !is_v6 {
            return Ipv4Addr::new(10, net, subnet, host).into();
        }
        // The same digits as in IPv4.
        let [net, subnet, host] = [net, subnet, host]
            .map(u16::from)
            .map(|n| ((n / 100) << 8) | ((n / 10 % 10) << 4) | (n % 10));
        Ipv6Addr::new(0xfd00, net, subnet, 0, 0, 0, 0, host).into()
    }
}
