//! The rules and the traffic, which are the same for every contender and on every run.
//!
//! Each rule lets one eastern /26 open UDP to sixteen ports of one western /28. Nothing else may
//! be opened, except the probes' TCP, so a reply gets through only if its flow was tracked.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::ops::RangeInclusive;

use fastrand::Rng;
use ipnet::Ipv4Net;
use picket_lab::SocketPair;

pub const RULES: usize = 10_000;
pub const FLOWS: usize = 10_000;
pub const FRAME_LEN: usize = 64;

pub const EAST: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 1, 0, 0), 16);
pub const WEST: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 2, 0, 0), 16);

/// The hosts' own addresses, for latency and TCP throughput. No generated rule covers them.
pub const PROBE_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 1, 255, 254));
pub const PROBE_SERVER: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 2, 255, 254)), 80);

/// A rule's ports are an aligned block, which Open vSwitch can match with one masked entry.
pub const PORT_BLOCK: u16 = 16;

pub struct Rule {
    pub from: Ipv4Net,
    pub to: Ipv4Net,
    pub first_port: u16,
}

impl Rule {
    pub fn ports(&self) -> RangeInclusive<u16> {
        self.first_port..=self.first_port + PORT_BLOCK - 1
    }
}

pub struct Workload {
    pub rules: Vec<Rule>,
    established: Vec<SocketPair>,
    denied: Vec<SocketPair>,
    used: HashSet<SocketPair>,
    rng: Rng,
}

impl Workload {
    pub fn new() -> Self {
        let mut rng = Rng::with_seed(1);
        let mut pairs = HashSet::new();
        let mut rules = Vec::new();
        while rules.len() < RULES {
            let (from, to) = (subnet(EAST, 26, &mut rng), subnet(WEST, 28, &mut rng));
            if pairs.insert((from, to)) {
                let first_port = rng.u16(64..2048) * PORT_BLOCK;
                rules.push(Rule {
                    from,
                    to,
                    first_port,
                });
            }
        }
        let mut workload = Self {
            rules,
            established: Vec::new(),
            denied: Vec::new(),
            used: HashSet::new(),
            rng,
        };
        workload.established = workload.new_flows(FLOWS);
        // Near misses: no two rules share both ranges, so the next block of ports is denied.
        workload.denied = workload.new_flows(FLOWS);
        for datagram in &mut workload.denied {
            datagram.to.set_port(datagram.to.port() + PORT_BLOCK);
        }
        workload
    }

    /// The first packet of each established flow.
    pub fn openings(&self) -> &[SocketPair] {
        &self.established
    }

    /// Packets of the established flows, in random order and both directions.
    pub fn established(&mut self, count: usize) -> Vec<SocketPair> {
        let mut pick = |_| {
            let datagram = self.established[self.rng.usize(..FLOWS)];
            if self.rng.bool() {
                datagram
            } else {
                datagram.reversed()
            }
        };
        (0..count).map(&mut pick).collect()
    }

    /// Allowed packets, each of a flow that was never seen before.
    pub fn new_flows(&mut self, count: usize) -> Vec<SocketPair> {
        let mut datagrams = Vec::with_capacity(count);
        while datagrams.len() < count {
            let rng = &mut self.rng;
            let rule = &self.rules[rng.usize(..RULES)];
            let datagram = SocketPair {
                from: SocketAddrV4::new(host(rule.from, rng), rng.u16(32768..61000)),
                to: SocketAddrV4::new(host(rule.to, rng), rng.u16(rule.ports())),
            };
            if self.used.insert(datagram) {
                datagrams.push(datagram);
            }
        }
        datagrams
    }

    /// Packets that no rule allows, in random order.
    pub fn denied(&mut self, count: usize) -> Vec<SocketPair> {
        (0..count)
            .map(|_| self.denied[self.rng.usize(..FLOWS)])
            .collect()
    }
}

/// A random part of the /16 `within`, outside its last /24.
fn subnet(within: Ipv4Net, length: u8, rng: &mut Rng) -> Ipv4Net {
    let address = Ipv4Addr::from_bits(within.addr().to_bits() + rng.u32(..0xff00));
    Ipv4Net::new_assert(address, length).trunc()
}

fn host(net: Ipv4Net, rng: &mut Rng) -> Ipv4Addr {
    Ipv4Addr::from_bits(rng.u32(net.network().to_bits()..=net.broadcast().to_bits()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn traffic_gets_the_verdict_that_its_name_says() {
        let mut workload = Workload::new();
        let (new, denied) = (workload.new_flows(200), workload.denied(200));
        let allowed = |datagram: &SocketPair| {
            workload.rules.iter().any(|rule| {
                rule.from.contains(datagram.from.ip())
                    && rule.to.contains(datagram.to.ip())
                    && rule.ports().contains(&datagram.to.port())
            })
        };
        assert!(new.iter().all(allowed));
        assert!(!new.iter().any(|datagram| allowed(&datagram.reversed())));
        assert!(!denied.iter().any(allowed));
    }
}
