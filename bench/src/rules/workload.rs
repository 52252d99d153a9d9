//! Address rules between two halves of 10.0.0.0/8, and connections to judge by them.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;

use anyhow::Result;
use fastrand::Rng;
use ipnet::{IpNet, Ipv4Net};
use picket_model::{Action, Cidr, Cluster, Document, Name, Policy, Port, Ports, Protocol, Rule};

use crate::dpdk::{self, AclRule};

pub const CLUSTERS: [&str; 2] = ["east", "west"];
const EAST: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 0, 0, 0), 9);
const WEST: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 9);

const COMMON_PORTS: [u16; 16] = [
    22, 25, 53, 80, 123, 443, 2379, 3306, 5432, 5672, 6379, 6443, 8080, 8443, 9090, 9092,
];

/// The same size as the key that DPDK reads.
#[derive(Clone, Copy, Debug)]
#[repr(align(16))]
pub struct Query {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    pub port: Port,
}

impl Query {
    pub fn key(&self) -> dpdk::Key {
        let source = SocketAddrV4::new(self.source, 40_000);
        let destination = SocketAddrV4::new(self.destination, self.port.number);
        dpdk::key(self.port.protocol.0, source, destination)
    }
}

pub struct Workload {
    pub rules: Vec<AclRule>,
    pub queries: Vec<Query>,
}

impl Workload {
    /// Three queries in four fall inside a random rule. The rest fall anywhere.
    pub fn new(rules: usize, prefixes: &RangeInclusive<u8>, queries: usize) -> Self {
        let rng = &mut Rng::with_seed(1);
        let rules: Vec<_> = (0..rules).map(|_| rule(rng, prefixes)).collect();
        let query = |_| {
            let aim = match rng.u8(..4) {
                0 => rule(rng, prefixes),
                _ => rules[rng.usize(..rules.len())],
            };
            Query {
                source: host(rng, aim.source),
                destination: host(rng, aim.destination),
                port: Port::new(Protocol(aim.protocol), rng.u16(aim.ports.0..=aim.ports.1)),
            }
        };
        let queries = (0..queries).map(query).collect();
        Self { rules, queries }
    }

    /// The same rules for picket, each named by its position. One in five denies.
    pub fn policy(&self) -> Result<Policy> {
        let cidr = |net| Cidr::from(IpNet::V4(net));
        let clusters = CLUSTERS
            .iter()
            .zip([EAST, WEST])
            .map(|(name, net)| Cluster {
                name: Name::new(name),
                networks: vec![cidr(net)],
                ..Cluster::default()
            });
        let rules = self.rules.iter().enumerate().map(|(at, rule)| Rule {
            origin: at.to_string().into(),
            name: Name::default(),
            stage: Name::default(),
            tier: Name::default(),
            action: if at % 5 == 0 {
                Action::Deny
            } else {
                Action::Allow
            },
            from: vec![cidr(rule.source).into()],
            to: vec![cidr(rule.destination).into()],
            ports: vec![Ports::Range {
                protocol: Protocol(rule.protocol),
                first: rule.ports.0,
                last: rule.ports.1,
            }],
            requests: None,
            encrypted_http: Default::default(),
            border: None,
        });
        Ok(Policy::from_document(Document {
            clusters: clusters.collect(),
            rules: rules.collect(),
            ..Document::default()
        })?)
    }
}

fn rule(rng: &mut Rng, prefixes: &RangeInclusive<u8>) -> AclRule {
    let mut range =
        |within| Ipv4Net::new_assert(host(rng, within), rng.u8(prefixes.clone())).trunc();
    let (source, destination) = (range(EAST), range(WEST));
    let (first, width) = match rng.u8(..10) {
        0..6 => (COMMON_PORTS[rng.usize(..COMMON_PORTS.len())], 0),
        6..9 => (rng.u16(1..), 0),
        _ => (rng.u16(1024..64_000), rng.u16(1..1000)),
    };
    let protocol = if rng.u8(..5) == 0 {
        Protocol::UDP
    } else {
        Protocol::TCP
    };
    AclRule {
        protocol: protocol.0,
        source,
        destination,
        ports: (first, first + width),
    }
}

fn host(rng: &mut Rng, within: Ipv4Net) -> Ipv4Addr {
    within.network() | (Ipv4Addr::from(rng.u32(..)) & within.hostmask())
}
