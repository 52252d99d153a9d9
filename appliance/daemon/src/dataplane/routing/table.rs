//! The routes, flattened so that a lookup is one binary search.
//!
//! Nested prefixes become disjoint ranges of addresses. Routes with the same next hops share them,
//! so a route takes at most two ranges and nothing else.

use std::cmp::Reverse;
use std::io;
use std::net::IpAddr;

use hashbrown::{HashMap, HashSet};
use picket_netdev::{Hop, Netlink, Route, Target};

use super::datagram::{bits, ecmp_hash};
use super::neighbours::Neighbour;
use super::port::RoutedPort;

/// More than the Internet's tables of both families together.
const MAX_ROUTES: usize = 2_000_000;

/// Where a route sends a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextHop {
    Out(Exit),
    Blackhole,
    Unreachable,
    Prohibited,
    /// To an interface that is not a port, or into a tunnel.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub port: u8,
    pub gateway: Option<IpAddr>,
    /// The route's MTU, which may be below the port's.
    pub mtu: u32,
}

/// An index into one [`RouteTable`]'s next hops.
#[derive(Clone, Copy)]
pub struct NextHopId(pub u32);

/// The next hops of one route.
#[derive(Clone, Copy, PartialEq)]
struct HopGroup {
    first: u32,
    count: u32,
}

const NO_ROUTE: HopGroup = HopGroup { first: 0, count: 1 };

pub struct RouteTable {
    /// Distinguishes this table's [`NextHopId`]s from those of earlier tables.
    pub generation: u16,
    v4: Ranges<u32>,
    v6: Ranges<u128>,
    /// Each next hop, with the running total of the weights within its route.
    next_hops: Vec<(NextHop, u32)>,
}

impl RouteTable {
    pub fn read(netlink: &mut Netlink, ports: &[RoutedPort], generation: u16) -> io::Result<Self> {
        // The kernel announces a lost link or address first, and then removes its routes silently.
        // A link query blocks until that has finished.
        const LOOPBACK: u32 = 1;
        netlink.link(LOOPBACK)?;
        let interfaces: Vec<_> = ports.iter().map(|port| port.interface).collect();
        let mut builder = Builder::new(&interfaces);
        netlink.routes(|route| builder.add(route))?;
        Ok(builder.finish(generation))
    }

    /// All packets between two addresses use one next hop, so fragments and errors follow their
    /// flow.
    #[inline]
    pub fn find(&self, source: IpAddr, destination: IpAddr) -> NextHopId {
        let HopGroup { first, count } = match destination {
            IpAddr::V4(v4) => self.v4.find(v4.to_bits()),
            IpAddr::V6(v6) => self.v6.find(v6.to_bits()),
        };
        if count == 1 {
            return NextHopId(first);
        }
        let next_hops = &self.next_hops[first as usize..][..count as usize];
        let total = next_hops.last().map_or(0, |(_, sum)| *sum);
        // Hash-threshold (RFC 2992): a change of next hops moves few flows.
        let point = ((u64::from(ecmp_hash(source, destination)) * u64::from(total)) >> 32) as u32;
        NextHopId(first + next_hops.partition_point(|(_, sum)| *sum <= point) as u32)
    }

    #[inline]
    pub fn next_hop(&self, id: NextHopId) -> NextHop {
        self.next_hops
            .get(id.0 as usize)
            .map_or(NextHop::Unreachable, |(next_hop, _)| *next_hop)
    }

    pub fn gateways(&self, limit: usize) -> HashSet<Neighbour> {
        let gateways = self
            .next_hops
            .iter()
            .filter_map(|(next_hop, _)| match *next_hop {
                NextHop::Out(Exit {
                    port,
                    gateway: Some(address),
                    ..
                }) => Some(Neighbour { port, address }),
                _ => None,
            });
        gateways.take(limit).collect()
    }
}

/// Covers every address: each range lasts until the next begins, and the first begins at zero.
struct Ranges<A> {
    starts: Vec<A>,
    groups: Vec<HopGroup>,
}

impl<A: Copy + Ord + TryFrom<u128>> Ranges<A> {
    #[inline]
    fn find(&self, address: A) -> HopGroup {
        self.groups[self.starts.partition_point(|start| *start <= address) - 1]
    }

    fn of(mut prefixes: Vec<Prefix>) -> Self {
        prefixes.sort_by_key(|prefix| (prefix.first, Reverse(prefix.last), prefix.rank));
        prefixes.dedup_by_key(|prefix| (prefix.first, prefix.last));
        let mut ranges = Self {
            starts: Vec::new(),
            groups: Vec::new(),
        };
        ranges.begin(0, NO_ROUTE);
        let mut around: Vec<Prefix> = Vec::new();
        for next in prefixes.into_iter().map(Some).chain([None]) {
            while let Some(ended) =
                around.pop_if(|open| next.is_none_or(|next| open.last < next.first))
            {
                if let Some(after) = ended.last.checked_add(1) {
                    ranges.begin(after, around.last().map_or(NO_ROUTE, |outer| outer.group));
                }
            }
            if let Some(next) = next {
                ranges.begin(next.first, next.group);
                around.push(next);
            }
        }
        ranges
    }

    fn begin(&mut self, start: u128, group: HopGroup) {
        // No range starts past the family's last address.
        let Ok(start) = A::try_from(start) else {
            return;
        };
        if self.starts.pop_if(|last| *last == start).is_some() {
            self.groups.pop();
        }
        if self.groups.last() != Some(&group) {
            self.starts.push(start);
            self.groups.push(group);
        }
    }
}

#[derive(Clone, Copy)]
struct Prefix {
    first: u128,
    last: u128,
    /// Among routes for one prefix the lowest wins. Local routes have `None`, and so come first.
    rank: Option<u32>,
    group: HopGroup,
}

struct Builder<'a> {
    /// By port.
    interfaces: &'a [Option<u32>],
    v4: Vec<Prefix>,
    v6: Vec<Prefix>,
    next_hops: Vec<(NextHop, u32)>,
    groups: HashMap<(Target, Option<u32>), HopGroup>,
}

impl<'a> Builder<'a> {
    fn new(interfaces: &'a [Option<u32>]) -> Self {
        Self {
            interfaces,
            v4: Vec::new(),
            v6: Vec::new(),
            next_hops: vec![(NextHop::Unreachable, 1)],
            groups: HashMap::new(),
        }
    }

    fn add(&mut self, route: Route) -> io::Result<()> {
        if self.v4.len() + self.v6.len() == MAX_ROUTES {
            return Err(io::Error::other(format!(
                "there are more than {MAX_ROUTES} routes; filter those that the routing daemon installs"
            )));
        }
        let rank = (route.target != Target::Host).then_some(route.metric);
        let group = self.groups.entry((route.target, route.mtu));
        let group = *group.or_insert_with_key(|(target, mtu)| {
            let first = self.next_hops.len() as u32;
            self.next_hops
                .extend(next_hops(target, *mtu, self.interfaces));
            HopGroup {
                first,
                count: self.next_hops.len() as u32 - first,
            }
        });
        let (prefixes, all) = match route.network {
            IpAddr::V4(_) => (&mut self.v4, u32::MAX.into()),
            IpAddr::V6(_) => (&mut self.v6, u128::MAX),
        };
        let hosts = all.unbounded_shr(route.prefix_len.into());
        let network = bits(route.network);
        prefixes.push(Prefix {
            first: network & !hosts,
            last: network | hosts,
            rank,
            group,
        });
        Ok(())
    }

    fn finish(self, generation: u16) -> RouteTable {
        RouteTable {
            generation,
            v4: Ranges::of(self.v4),
            v6: Ranges::of(self.v6),
            next_hops: self.next_hops,
        }
    }
}

/// At least one next hop. With ECMP, the usable hops share the traffic.
fn next_hops(target: &Target, mtu: Option<u32>, interfaces: &[Option<u32>]) -> Vec<(NextHop, u32)> {
    let hops = match target {
        Target::Hops(hops) => hops,
        Target::Host | Target::Blackhole => return vec![(NextHop::Blackhole, 1)],
        Target::Unreachable => return vec![(NextHop::Unreachable, 1)],
        Target::Prohibited => return vec![(NextHop::Prohibited, 1)],
    };
    let port_of = |hop: &Hop| {
        interfaces
            .iter()
            .position(|index| *index == Some(hop.interface))
    };
    let plain = hops.iter().filter(|hop| !hop.encapsulates);
    let mut usable: Vec<_> = plain
        .filter_map(|hop| Some((port_of(hop)? as u8, hop)))
        .collect();
    if usable.is_empty() {
        return vec![(NextHop::Foreign, 1)];
    }
    if usable.iter().any(|(_, hop)| hop.has_carrier) {
        usable.retain(|(_, hop)| hop.has_carrier);
    }
    let (mtu, mut sum) = (mtu.unwrap_or(u32::MAX), 0);
    let next_hop = |(port, hop): (u8, &Hop)| {
        sum += hop.weight;
        (
            NextHop::Out(Exit {
                port,
                gateway: hop.gateway,
                mtu,
            }),
            sum,
        )
    };
    usable.into_iter().map(next_hop).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    fn table(routes: &[Route]) -> RouteTable {
        let mut builder = Builder::new(&[Some(1), Some(2), Some(3)]);
        routes
            .iter()
            .for_each(|route| builder.add(route.clone()).unwrap());
        builder.finish(0)
    }

    fn hop(interface: u32, weight: u32) -> Hop {
        Hop {
            interface,
            weight,
            has_carrier: true,
            ..Hop::default()
        }
    }

    fn exit(table: &RouteTable, source: IpAddr, destination: IpAddr) -> Option<Exit> {
        match table.next_hop(table.find(source, destination)) {
            NextHop::Out(exit) => Some(exit),
            _ => None,
        }
    }

    #[test]
    fn the_longest_prefix_wins_and_then_the_lowest_metric() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let width = if seed % 2 == 0 { 32 } else { 128 };
            // Addresses differ in their first six bits, and end in zeroes or in ones.
            let address = |top: u8, rest: u128| {
                let bits = u128::from(top) << 122 | rest >> 6;
                match width {
                    32 => IpAddr::from(Ipv4Addr::from_bits((bits >> 96) as u32)),
                    _ => Ipv6Addr::from_bits(bits).into(),
                }
            };
            let route = |number| Route {
                network: address(random.u8(..64), [0, u128::MAX][random.usize(..2)]),
                prefix_len: [0, 1, 2, 3, 4, 5, 6, width][random.usize(..8)],
                metric: random.u32(..3),
                mtu: Some(number),
                target: Target::Hops(vec![hop(1, 1)]),
            };
            let routes: Vec<_> = (0..seed as u32 % 40).map(route).collect();
            let table = table(&routes);
            for to in
                (0..64).flat_map(|top| [0, 1 << 110, u128::MAX].map(|rest| address(top, rest)))
            {
                let covers = |route: &&Route| {
                    (bits(route.network) ^ bits(to))
                        .unbounded_shr((width - route.prefix_len).into())
                        == 0
                };
                let best = routes
                    .iter()
                    .filter(covers)
                    .min_by_key(|route| (Reverse(route.prefix_len), route.metric));
                let found = exit(&table, to, to).map(|exit| exit.mtu);
                assert_eq!(found, best.and_then(|route| route.mtu), "seed {seed}, {to}");
            }
        }
    }

    #[test]
    fn traffic_is_shared_by_weight_among_the_hops_that_work() {
        let unplugged = Hop {
            has_carrier: false,
            ..hop(3, 5)
        };
        let table = table(&[Route {
            network: Ipv4Addr::UNSPECIFIED.into(),
            prefix_len: 0,
            metric: 0,
            mtu: None,
            target: Target::Hops(vec![hop(1, 1), hop(9, 5), hop(2, 3), unplugged]),
        }]);
        let mut shares = [0_u32; 3];
        for host in 0..4000 {
            let source = Ipv4Addr::from_bits(0x0a01_0000 + host).into();
            shares[usize::from(exit(&table, source, [10, 2, 0, 1].into()).unwrap().port)] += 1;
        }
        assert!(
            shares[0].abs_diff(1000) < 150 && shares[2] == 0,
            "{shares:?}"
        );
    }
}
