//! The routes, flattened so that a lookup is one binary search.
//!
//! Nested prefixes become disjoint ranges of addresses. Routes with the same next hops share them,
//! so a route takes at most two ranges and nothing else.

use std::cmp::Reverse;
use std::io;
use std::net::IpAddr;

use hashbrown::{HashMap, HashSet};
use picket_xdp::{Hop, Netlink, Route, Target};

use super::Berth;
use super::vicinity::Neighbour;

/// More than the Internet's tables of both families together.
const MAX_ROUTES: usize = 2_000_000;

/// Where a route sends a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leg {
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
    /// The route's own, which may be below the port's.
    pub mtu: u32,
}

/// A leg's position in one [`Table`].
#[derive(Clone, Copy)]
pub struct LegId(pub u32);

/// The legs of one route.
#[derive(Clone, Copy, PartialEq)]
struct Choice {
    first: u32,
    count: u32,
}

const NO_ROUTE: Choice = Choice { first: 0, count: 1 };

pub struct Table {
    /// Tells its [`LegId`]s from those of the tables before it.
    pub generation: u16,
    v4: Ranges<u32>,
    v6: Ranges<u128>,
    /// Each with the sum of its weight and of those before it in its route.
    legs: Vec<(Leg, u32)>,
}

impl Table {
    pub fn read(netlink: &mut Netlink, berths: &[Berth], generation: u16) -> io::Result<Self> {
        // The kernel announces a lost link or address before it removes the routes, and says
        // nothing of those. Asking about a link waits until it has finished.
        netlink.link(berths[0].interface)?;
        let interfaces: Vec<_> = berths.iter().map(|berth| berth.interface).collect();
        let mut builder = Builder::new(&interfaces);
        netlink.routes(|route| builder.add(route))?;
        Ok(builder.finish(generation))
    }

    /// All packets between two addresses take one leg, so fragments and errors follow their flow.
    #[inline]
    pub fn find(&self, source: IpAddr, destination: IpAddr) -> LegId {
        let Choice { first, count } = match destination {
            IpAddr::V4(v4) => self.v4.find(v4.to_bits()),
            IpAddr::V6(v6) => self.v6.find(v6.to_bits()),
        };
        if count == 1 {
            return LegId(first);
        }
        let legs = &self.legs[first as usize..][..count as usize];
        let total = legs.last().map_or(0, |(_, sum)| *sum);
        // Hash-threshold (RFC 2992): a change of legs moves few flows.
        let point = ((u64::from(spread(source, destination)) * u64::from(total)) >> 32) as u32;
        LegId(first + legs.partition_point(|(_, sum)| *sum <= point) as u32)
    }

    #[inline]
    pub fn leg(&self, id: LegId) -> Leg {
        self.legs
            .get(id.0 as usize)
            .map_or(Leg::Unreachable, |(leg, _)| *leg)
    }

    pub fn gateways(&self, limit: usize) -> HashSet<Neighbour> {
        let gateways = self.legs.iter().filter_map(|(leg, _)| match *leg {
            Leg::Out(Exit {
                port,
                gateway: Some(address),
                ..
            }) => Some(Neighbour { port, address }),
            _ => None,
        });
        gateways.take(limit).collect()
    }
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// The same on every box and after every restart, so that neither moves a flow to another path.
fn spread(source: IpAddr, destination: IpAddr) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let [from, to] = [source, destination].map(bits);
    let words = [from >> 64, from, to >> 64, to, 0];
    let mix =
        |hash: u64, word: u128| (hash.rotate_left(32) ^ word as u64).wrapping_mul(GOLDEN_RATIO);
    (words.into_iter().fold(0, mix) >> 32) as u32
}

/// Covers every address: each range lasts until the next begins, and the first begins at zero.
struct Ranges<A> {
    starts: Vec<A>,
    choices: Vec<Choice>,
}

impl<A: Copy + Ord + TryFrom<u128>> Ranges<A> {
    #[inline]
    fn find(&self, address: A) -> Choice {
        self.choices[self.starts.partition_point(|start| *start <= address) - 1]
    }

    fn of(mut prefixes: Vec<Prefix>) -> Self {
        prefixes.sort_by_key(|prefix| (prefix.first, Reverse(prefix.last), prefix.rank));
        prefixes.dedup_by_key(|prefix| (prefix.first, prefix.last));
        let mut ranges = Self {
            starts: Vec::new(),
            choices: Vec::new(),
        };
        ranges.begin(0, NO_ROUTE);
        let mut around: Vec<Prefix> = Vec::new();
        for next in prefixes.into_iter().map(Some).chain([None]) {
            while let Some(ended) =
                around.pop_if(|open| next.is_none_or(|next| open.last < next.first))
            {
                if let Some(after) = ended.last.checked_add(1) {
                    ranges.begin(after, around.last().map_or(NO_ROUTE, |outer| outer.choice));
                }
            }
            if let Some(next) = next {
                ranges.begin(next.first, next.choice);
                around.push(next);
            }
        }
        ranges
    }

    fn begin(&mut self, start: u128, choice: Choice) {
        // Past the family's last address there is nothing to begin.
        let Ok(start) = A::try_from(start) else {
            return;
        };
        if self.starts.pop_if(|last| *last == start).is_some() {
            self.choices.pop();
        }
        if self.choices.last() != Some(&choice) {
            self.starts.push(start);
            self.choices.push(choice);
        }
    }
}

#[derive(Clone, Copy)]
struct Prefix {
    first: u128,
    last: u128,
    /// The lowest wins among routes for one prefix. The host's own have none, and come first.
    rank: Option<u32>,
    choice: Choice,
}

struct Builder<'a> {
    /// By port.
    interfaces: &'a [u32],
    v4: Vec<Prefix>,
    v6: Vec<Prefix>,
    legs: Vec<(Leg, u32)>,
    choices: HashMap<(Target, Option<u32>), Choice>,
}

impl<'a> Builder<'a> {
    fn new(interfaces: &'a [u32]) -> Self {
        Self {
            interfaces,
            v4: Vec::new(),
            v6: Vec::new(),
            legs: vec![(Leg::Unreachable, 1)],
            choices: HashMap::new(),
        }
    }

    fn add(&mut self, route: Route) -> io::Result<()> {
        if self.v4.len() + self.v6.len() == MAX_ROUTES {
            return Err(io::Error::other(format!(
                "there are more than {MAX_ROUTES} routes; filter those that the routing daemon installs"
            )));
        }
        let rank = (route.target != Target::Host).then_some(route.metric);
        let choice = self.choices.entry((route.target, route.mtu));
        let choice = *choice.or_insert_with_key(|(target, mtu)| {
            let first = self.legs.len() as u32;
            self.legs.extend(legs(target, *mtu, self.interfaces));
            Choice {
                first,
                count: self.legs.len() as u32 - first,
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
            choice,
        });
        Ok(())
    }

    fn finish(self, generation: u16) -> Table {
        Table {
            generation,
            v4: Ranges::of(self.v4),
            v6: Ranges::of(self.v6),
            legs: self.legs,
        }
    }
}

/// At least one leg. Of several hops, those that a packet can take share the traffic.
fn legs(target: &Target, mtu: Option<u32>, interfaces: &[u32]) -> Vec<(Leg, u32)> {
    let hops = match target {
        Target::Hops(hops) => hops,
        Target::Host | Target::Blackhole => return vec![(Leg::Blackhole, 1)],
        Target::Unreachable => return vec![(Leg::Unreachable, 1)],
        Target::Prohibited => return vec![(Leg::Prohibited, 1)],
    };
    let port_of = |hop: &Hop| interfaces.iter().position(|index| *index == hop.interface);
    let plain = hops.iter().filter(|hop| !hop.encapsulates);
    let mut usable: Vec<_> = plain
        .filter_map(|hop| Some((port_of(hop)? as u8, hop)))
        .collect();
    if usable.is_empty() {
        return vec![(Leg::Foreign, 1)];
    }
    if usable.iter().any(|(_, hop)| hop.has_carrier) {
        usable.retain(|(_, hop)| hop.has_carrier);
    }
    let (mtu, mut sum) = (mtu.unwrap_or(u32::MAX), 0);
    let leg = |(port, hop): (u8, &Hop)| {
        sum += hop.weight;
        (
            Leg::Out(Exit {
                port,
                gateway: hop.gateway,
                mtu,
            }),
            sum,
        )
    };
    usable.into_iter().map(leg).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use super::*;

    fn table(routes: &[Route]) -> Table {
        let mut builder = Builder::new(&[1, 2, 3]);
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

    fn exit(table: &Table, source: IpAddr, destination: IpAddr) -> Option<Exit> {
        match table.leg(table.find(source, destination)) {
            Leg::Out(exit) => Some(exit),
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
