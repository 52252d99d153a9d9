//! Generates seeded random policies that use every feature. Names and addresses come from small
//! sets, so that rules often overlap.

mod border;
mod requests;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;
use picket_model::{
    Action, Alias, AllowOrDeny, Backend, Cidr, Cluster, Constraint, Document, End, Endpoint,
    Isolation, Kind, LabelSelector, Map, Name, Namespace, Policy, Port, Ports, Protocol, Remap,
    Rule, Selector, Service, ServiceKind, ServicePort, Stage,
};

pub use border::add_border;
pub use requests::{add_request_conditions, with_request};

use crate::{Location, Snapshot};

impl Snapshot {
    /// How many table parts a lookup reads, each a cache line or a short binary search.
    pub fn lookup_steps(&self, source: &Location, destination: &Location, port: Port) -> usize {
        (self.tables).lookup_steps(&self.locator.ranges, [source, destination], port)
    }
}

/// In the order declared. Pods of the `n`-th are in `10.n.0.0/24` and `fd00::a0n:0/120`, counting
/// from 1, unless it overlaps the first.
pub const CLUSTERS: [&str; 3] = ["east", "west", "north"];

const NAMESPACES: [&str; 3] = ["shop", "bank", "ops"];
const NAMES: [&str; 4] = ["web", "db", "api", "job"];
const KEYS: [&str; 3] = ["app", "tier", "env"];
const VALUES: [&str; 3] = ["a", "b", "c"];
const TAGS: [&str; 2] = ["meshed", "offloaded"];
const PORT_NAMES: [&str; 3] = ["http", "dns", "admin"];
const NODES: [&str; 2] = [NAMES[0], NAMES[1]];
const POOLS: [&str; 2] = ["blue", "green"];
const NUMBERS: [u16; 6] = [0, 53, 80, 81, 443, 65535];

/// The second byte of every address: real ranges, remapped ones, and outside.
const NETS: [u8; 7] = [1, 2, 3, 71, 72, 73, 99];
const HOSTS: u8 = 32;

pub struct Generator {
    rng: Rng,
    /// Whether clusters may use the same addresses, and see each other remapped.
    pub overlaps: bool,
    /// The most rules in a new policy.
    pub rules: usize,
    serial: u32,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            overlaps: true,
            rules: 40,
            serial: 0,
        }
    }

    pub fn policy(&mut self) -> Policy {
        Policy::from_document(self.document()).expect("generated documents are valid")
    }

    pub fn document(&mut self) -> Document {
        let mut document = Document::default();
        for (name, own) in CLUSTERS.into_iter().zip(1..) {
            let net = if self.overlaps && self.one_in(4) {
                1
            } else {
                own
            };
            let both = |subnet, length| [false, true].map(|v6| range(v6, [net, subnet, 0], length));
            document.clusters.push(Cluster {
                name: name.into(),
                pod_cidrs: both(0, 24).into(),
                service_cidrs: if self.one_in(4) {
                    both(1, 29).into()
                } else {
                    Vec::new()
                },
                networks: both(1, self.pick(&[16, 24])).into(),
            });
            for viewer in CLUSTERS {
                if self.overlaps && viewer != name && self.one_in(3) {
                    let (v6, length) = (self.one_in(4), self.pick(&[16, 24, 28]));
                    document.remaps.push(Remap {
                        cluster: name.into(),
                        real: range(v6, [net, 0, 0], length),
                        seen_by: viewer.into(),
                        seen: range(v6, [70 + own, 0, 0], length),
                    });
                }
            }
            for namespace in &NAMESPACES[self.rng.usize(..2)..] {
                document.namespaces.push(Namespace {
                    cluster: name.into(),
                    name: (*namespace).into(),
                    labels: self.labels(),
                });
            }
        }
        document.stages = (0..self.rng.usize(1..5)).map(|at| self.stage(at)).collect();
        (0..40).for_each(|_| self.add_endpoint(&mut document));
        (0..4).for_each(|_| self.add_service(&mut document));
        (0..self.rng.usize(..=self.rules)).for_each(|_| self.add_rule(&mut document));
        (0..self.rng.usize(..4)).for_each(|_| self.add_isolation(&mut document));
        document
    }

    /// Makes one small change, most often to an endpoint.
    pub fn change(&mut self, document: &mut Document) {
        match self.rng.usize(..16) {
            0 | 1 => self.add_endpoint(document),
            2 | 3 => self.remove(&mut document.endpoints),
            4 | 5 => {
                let at = self.rng.usize(..document.endpoints.len().max(1));
                if let Some(endpoint) = document.endpoints.get_mut(at) {
                    endpoint.labels = self.labels();
                }
            }
            6 => self.add_service(document),
            7 => self.remove(&mut document.services),
            8 => self.add_rule(document),
            9 => self.remove(&mut document.rules),
            10 => self.add_isolation(document),
            11 => {
                let at = self.rng.usize(..document.namespaces.len());
                document.namespaces[at].labels = self.labels();
            }
            12 => self.remove(&mut document.remaps),
            13 | 14 => self.change_backends(document),
            _ => document.stages[0].default = self.pick(AllowOrDeny::ALL),
        }
    }

    /// A source and destination of one family, and a port. Most addresses are in use.
    pub fn question(&mut self, policy: &Policy) -> (IpAddr, IpAddr, Port) {
        let v6 = self.one_in(4);
        let endpoints = policy.endpoints().flat_map(|endpoint| &endpoint.addresses);
        let services = policy.services().flat_map(Service::all_addresses);
        let used = endpoints.copied().chain(services);
        let used: Vec<IpAddr> = used.filter(|a| a.is_ipv6() == v6).collect();
        let mut address = || match self.rng.choice(&used) {
            Some(&address) if !self.one_in(3) => address,
            _ => self.address(v6),
        };
        (address(), address(), self.port())
    }

    fn stage(&mut self, at: usize) -> Stage {
        let tiers = ["admin", "namespace", "baseline"].map(Name::from);
        let subject = self.pick(End::ALL);
        Stage {
            name: format!("stage-{at}").into(),
            subject,
            border: false,
            sees_dialled: subject == End::Source && !self.one_in(3),
            view: self.sometimes(2, &CLUSTERS),
            tiers: tiers[..self.rng.usize(1..=3)].into(),
            default: if self.one_in(5) {
                AllowOrDeny::Deny
            } else {
                AllowOrDeny::Allow
            },
        }
    }

    fn add_endpoint(&mut self, document: &mut Document) {
        let kind = if self.one_in(6) {
            self.pick(Kind::ALL)
        } else {
            Kind::Pod
        };
        let (cluster, addresses) = self.home(document, u8::from(kind != Kind::Pod));
        let mut neighbours = document.endpoints.iter().filter(|e| e.cluster == cluster);
        if neighbours.any(|endpoint| endpoint.addresses[0] == addresses[0]) {
            return;
        }
        let ports = self.several(0..3, |g| (g.pick(&PORT_NAMES), g.several(1..3, Self::port)));
        document.endpoints.push(Endpoint {
            kind,
            cluster,
            namespace: self.pick(&NAMESPACES).into(),
            name: self.pick(&NAMES).into(),
            owner: self.sometimes(5, &CLUSTERS),
            uid: Some(self.unique("uid")),
            node: (!self.one_in(6)).then(|| self.pick(&NODES).into()),
            addresses,
            labels: self.labels(),
            tags: self.sometimes(2, &TAGS).into_iter().collect(),
            ports: ports.into_iter().collect(),
            aliases: self.several(0..2, |g| Alias {
                listed_in: g.pick(&CLUSTERS).into(),
                namespace: g.pick(&NAMESPACES).into(),
                name: g.pick(&NAMES).into(),
                labels: g.labels(),
                tags: g.sometimes(2, &TAGS).into_iter().collect(),
            }),
            ..Endpoint::default()
        });
    }

    fn add_service(&mut self, document: &mut Document) {
        let (cluster, addresses) = self.home(document, 1);
        let address = |g: &mut Self| match g.rng.choice(&document.endpoints) {
            Some(endpoint) if !g.one_in(12) => g.pick(&endpoint.addresses),
            _ => g.address(false),
        };
        // Long lists are reduced to representatives in another way.
        let most = if self.one_in(2) { 16 } else { 4 };
        let pools = POOLS.map(|name| (name.into(), self.several(0..most, address)));
        let backend = |g: &mut Self| match g.pick(&NUMBERS) {
            port if g.one_in(2) => Backend::Address(SocketAddr::new(address(g), port)),
            port => Backend::Pool {
                name: g.pick(&POOLS).into(),
                port,
            },
        };
        let ports = self.several(4..8, |g| ServicePort {
            port: Port::new(Protocol::TCP, g.pick(&NUMBERS)),
            node_port: g.one_in(8).then(|| g.pick(&NUMBERS)),
            backends: g.several(0..3, backend),
        });
        // Nodes and bare addresses share one subnet, so these are some of each.
        let shared = |g: &mut Self| {
            let mut hosts = std::iter::repeat_with(|| g.home(document, 1));
            let (_, addresses) = hosts.find(|(other, _)| *other == cluster)?;
            addresses.last().copied()
        };
        let [node_addresses, external_addresses] = [(); 2].map(|()| self.several(0..6, shared));
        let terminating = self.several(0..24, address);
        document.services.push(Service {
            kind: ServiceKind::Service,
            cluster,
            namespace: self.pick(&NAMESPACES).into(),
            name: self.unique("service"),
            addresses,
            node_addresses: node_addresses.into_iter().flatten().collect(),
            external_addresses: external_addresses.into_iter().flatten().collect(),
            local: self.one_in(2),
            ports,
            pools: pools.into(),
            terminating,
            unready: Vec::new(),
        });
    }

    fn change_backends(&mut self, document: &mut Document) {
        let at = self.rng.usize(..document.services.len().max(1));
        if let Some(service) = document.services.get_mut(at) {
            for pool in service.pools.values_mut() {
                self.remove(pool);
                pool.extend(
                    self.rng
                        .choice(&document.endpoints)
                        .map(|it| it.addresses[0]),
                );
            }
        }
    }

    /// Picks a cluster, and the addresses of one host in its `subnet`.
    fn home(&mut self, document: &Document, subnet: u8) -> (Name, Vec<IpAddr>) {
        let cluster = &document.clusters[self.rng.usize(..CLUSTERS.len())];
        let is_home = |net: &u8| cluster.pod_cidrs[0].contains(address(false, [*net, 0, 0]));
        let net = NETS.into_iter().find(is_home).unwrap_or_default();
        let bytes = [net, subnet, self.rng.u8(..HOSTS)];
        let families = &[false, true][..self.rng.usize(1..=2)];
        (
            cluster.name.clone(),
            families.iter().map(|&v6| address(v6, bytes)).collect(),
        )
    }

    fn add_rule(&mut self, document: &mut Document) {
        let (stage, tier) = self.tier(document);
        // Sometimes use long lists, which the compiler handles differently.
        let most = if self.one_in(12) { 40 } else { 3 };
        let rule = Rule {
            origin: self.unique("rule"),
            name: Name::default(),
            stage,
            tier,
            action: if self.one_in(3) {
                Action::Allow
            } else {
                self.pick(Action::ALL)
            },
            from: self.several(1..most, Self::selector),
            to: self.several(1..most, Self::selector),
            ports: self.several(1..most, Self::ports),
            requests: None,
            encrypted_http: Default::default(),
            border: None,
        };
        (document.rules).insert(self.rng.usize(..=document.rules.len()), rule);
    }

    fn add_isolation(&mut self, document: &mut Document) {
        let (stage, tier) = self.tier(document);
        document.isolations.push(Isolation {
            origin: self.unique("isolation"),
            stage,
            tier,
            subjects: self.several(1..3, Self::selector),
        });
    }

    fn tier(&mut self, document: &Document) -> (Name, Name) {
        let stage = &document.stages[self.rng.usize(..document.stages.len())];
        (stage.name.clone(), self.pick(&stage.tiers))
    }

    fn selector(&mut self) -> Selector {
        let mut selector = if self.one_in(3) {
            Selector::default()
        } else {
            self.condition()
        };
        if self.one_in(if selector.is_any() { 1 } else { 6 }) && !self.one_in(4) {
            selector.cidr = Some(self.range());
        }
        for _ in 0..if self.one_in(3) { 8 } else { 0 } {
            let hole = self.range();
            if selector
                .cidr
                .map_or(self.one_in(8), |whole| whole.covers(hole))
            {
                selector.except.push(hole.into());
            }
        }
        selector
    }

    fn condition(&mut self) -> Selector {
        Selector {
            cidr: None,
            cluster: self.sometimes(5, &CLUSTERS),
            owner: self.sometimes(8, &CLUSTERS),
            kind: self.one_in(8).then(|| self.pick(&[Kind::Pod, Kind::Node])),
            listed_in: self.sometimes(6, &CLUSTERS),
            namespace: self.sometimes(4, &NAMESPACES),
            name: self.sometimes(10, &NAMES),
            workload: None,
            namespaces_from: self.sometimes(8, &CLUSTERS),
            namespace_labels: self.constraints(4),
            labels: self.constraints(2),
            tags: self.sometimes(10, &TAGS).into_iter().collect(),
            except: self
                .one_in(8)
                .then(|| self.condition())
                .into_iter()
                .collect(),
        }
    }

    fn constraints(&mut self, odds: usize) -> LabelSelector {
        let count = if self.one_in(odds) { 1..3 } else { 0..1 };
        let constraints = self.several(count, |g| {
            let values = g.several(1..3, |g| Name::from(g.pick(&VALUES)));
            let mut constraint = Constraint::default();
            match g.rng.usize(..4) {
                0 => constraint.require_none_of(&values),
                1 => constraint.require_exists(g.rng.bool()),
                _ => constraint.require_one_of(&values),
            }
            (g.pick(&KEYS), constraint)
        });
        constraints.into_iter().collect()
    }

    fn labels(&mut self) -> Map<Name> {
        let labels = self.several(0..5, |g| (g.pick(&KEYS), Name::from(g.pick(&VALUES))));
        labels.into_iter().collect()
    }

    fn ports(&mut self) -> Ports {
        let Port { protocol, number } = self.port();
        match self.rng.usize(..8) {
            0 => Ports::Any,
            1 => Ports::all(protocol),
            2 | 3 => Ports::Named {
                protocol: (protocol.has_ports() && self.rng.bool()).then_some(protocol),
                name: self.pick(&PORT_NAMES).into(),
            },
            4 => Ports::Range {
                protocol,
                first: number,
                last: self.pick(&NUMBERS).clamp(number, protocol.last_number()),
            },
            _ => Port::new(protocol, number).into(),
        }
    }

    fn port(&mut self) -> Port {
        match self.rng.usize(..12) {
            0 => Port::new(Protocol::ICMP, self.pick(&[8, 13])),
            1 => Port::new(Protocol::ESP, 0),
            2 => Port::new(Protocol::SCTP, self.pick(&NUMBERS)),
            3 | 4 => Port::new(Protocol::UDP, self.pick(&NUMBERS)),
            _ => Port::new(Protocol::TCP, self.pick(&NUMBERS)),
        }
    }

    fn bytes(&mut self) -> [u8; 3] {
        [self.pick(&NETS), self.rng.u8(..3) / 2, self.rng.u8(..HOSTS)]
    }

    fn address(&mut self, v6: bool) -> IpAddr {
        address(v6, self.bytes())
    }

    fn range(&mut self) -> Cidr {
        let length = self.pick(&[0, 8, 14, 16, 16, 24, 24, 28, 29, 30, 32]);
        range(self.one_in(4), self.bytes(), length)
    }

    fn unique(&mut self, prefix: &str) -> Name {
        self.serial += 1;
        format!("{prefix}-{}", self.serial).into()
    }

    fn remove<T>(&mut self, entries: &mut Vec<T>) {
        if !entries.is_empty() {
            entries.remove(self.rng.usize(..entries.len()));
        }
    }

    fn several<T>(
        &mut self,
        count: std::ops::Range<usize>,
        make: impl Fn(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.rng.usize(count)).map(|_| make(self)).collect()
    }

    fn sometimes(&mut self, odds: usize, choices: &[&str]) -> Option<Name> {
        self.one_in(odds).then(|| self.pick(choices).into())
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.rng.usize(..odds) == 0
    }
}

/// `10.a.b.c`, or the same four bytes at the end of `fd00::/96`.
fn address(v6: bool, [a, b, c]: [u8; 3]) -> IpAddr {
    let v4 = Ipv4Addr::new(10, a, b, c);
    match v6 {
        true => Ipv6Addr::from_bits(0xfd00 << 112 | u128::from(v4.to_bits())).into(),
        false => v4.into(),
    }
}

/// The range around [`address`]. `length` counts as for IPv4.
fn range(v6: bool, bytes: [u8; 3], length: u8) -> Cidr {
    let length = if v6 && length > 0 {
        length + 96
    } else {
        length
    };
    ipnet::IpNet::new_assert(address(v6, bytes), length).into()
}
