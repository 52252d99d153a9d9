//! The compiled backends of one Service: its pools, and the pools that each port leads to.
//!
//! Ports refer to pools by index, so the size is that of the ports plus that of the backends.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{Backend, Name, Port, Service};

use super::pool::{Pool, PoolBuilder};
use super::representatives::Membership;
use super::signature::Signatures;
use crate::ClusterId;
use crate::locate::Locator;

/// How many former targets a port keeps for its open flows.
const MAX_FORMER_TARGETS: usize = 4;

/// The parts of a revision that Services are compiled against.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub locator: &'a Locator,
    pub signatures: &'a Signatures<'a>,
    pub generation: u32,
}

/// Identifies a pool from one revision to the next.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PoolId {
    Named(Name),
    /// The addresses that one port lists itself with one target port.
    Listed(Port, u16),
}

/// A pool that a port leads to.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub pool: usize,
    pub port: u16,
    /// Its position as written. Listed addresses come before all named pools.
    pub position: u32,
    pub membership: Membership,
}

pub(super) struct Backends {
    pools: Vec<(PoolId, Pool)>,
    targets: HashMap<Port, Vec<Target>>,
    /// The last generation in which a backend or a target left.
    pub last_departure: u32,
    /// Flows that opened before this generation may have a backend that is no longer recorded.
    pub complete_since: u32,
}

impl Backends {
    /// `earlier` is the same Service in the previous revision.
    pub fn new(
        service: &Service,
        cluster: ClusterId,
        inputs: Inputs,
        earlier: Option<&Self>,
    ) -> Self {
        let earlier_pools = earlier.into_iter().flat_map(|it| &it.pools);
        let mut builder = Builder {
            pool_builder: PoolBuilder {
                locator: inputs.locator,
                signatures: inputs.signatures,
                generation: inputs.generation,
                cluster,
                cluster_name: &service.cluster,
                is_local: service.local,
                terminating: service.terminating.iter().copied().collect(),
            },
            service,
            earlier,
            earlier_pools: earlier_pools.map(|(id, pool)| (id, pool)).collect(),
            built: HashMap::new(),
            out: Self {
                pools: Vec::new(),
                targets: HashMap::new(),
                last_departure: earlier.map_or(0, |it| it.last_departure),
                complete_since: earlier.map_or(0, |it| it.complete_since),
            },
        };
        let mut ports = BTreeMap::<Port, Vec<&Backend>>::new();
        for port in &service.ports {
            ports.entry(port.port).or_default().extend(&port.backends);
        }
        for (port, backends) in ports {
            builder.add_port(port, &backends);
        }
        builder.out
    }

    /// The current targets of `port`, then its former ones.
    pub fn targets(&self, port: Port) -> impl Iterator<Item = (&Target, &Pool)> {
        let targets = self.targets.get(&port).into_iter().flatten();
        targets.map(|target| (target, &self.pools[target.pool].1))
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().map(|(_, pool)| pool)
    }
}

struct Builder<'a> {
    pool_builder: PoolBuilder<'a>,
    service: &'a Service,
    earlier: Option<&'a Backends>,
    earlier_pools: HashMap<&'a PoolId, &'a Pool>,
    /// Indices into the pools of `out`, or `None` for a pool without members.
    built: HashMap<PoolId, Option<usize>>,
    out: Backends,
}

impl Builder<'_> {
    fn add_port(&mut self, port: Port, backends: &[&Backend]) {
        let generation = self.pool_builder.generation;
        let mut listed = BTreeMap::<u16, Vec<(u32, IpAddr)>>::new();
        let mut wanted = Vec::new();
        for (backend, at) in backends.iter().zip(0..) {
            match backend {
                Backend::Address(it) => listed.entry(it.port()).or_default().push((at, it.ip())),
                Backend::Pool { name, port } => {
                    wanted.push((PoolId::Named(name.clone()), *port, at + 1));
                }
            }
        }
        wanted.extend(listed.keys().map(|&to| (PoolId::Listed(port, to), to, 0)));

        let earlier = self.earlier.into_iter().flat_map(|backends| {
            let targets = backends.targets(port);
            targets.map(|(it, _)| ((backends.pools[it.pool].0.clone(), it.port), it.membership))
        });
        let mut earlier: Vec<_> = earlier.collect();
        let mut absent: HashMap<_, _> = earlier.iter().cloned().collect();
        let mut targets = Vec::new();
        for (id, to, position) in wanted {
            let known = absent.remove(&(id.clone(), to));
            let membership = Membership::since(known.map_or(generation, |it| it.joined));
            targets.extend(self.pool(id, &listed).map(|pool| Target {
                pool,
                port: to,
                position,
                membership,
            }));
        }

        earlier.retain(|(key, _)| absent.contains_key(key));
        earlier.sort_by_key(|(_, membership)| Reverse(membership.left));
        for (at, ((id, to), membership)) in earlier.into_iter().enumerate() {
            let membership = membership.ended(generation);
            self.out.last_departure = self.out.last_departure.max(membership.left);
            if at >= MAX_FORMER_TARGETS {
                self.out.complete_since = self.out.complete_since.max(membership.left);
                break;
            }
            targets.extend(self.pool(id, &listed).map(|pool| Target {
                pool,
                port: to,
                position: u32::MAX,
                membership,
            }));
        }
        self.out.targets.insert(port, targets);
    }

    /// Builds a pool on first use. A pool that the Service no longer has keeps its former members.
    fn pool(&mut self, id: PoolId, listed: &BTreeMap<u16, Vec<(u32, IpAddr)>>) -> Option<usize> {
        if let Some(&known) = self.built.get(&id) {
            return known;
        }
        let addresses = match &id {
            PoolId::Listed(_, to) => listed.get(to).cloned().unwrap_or_default(),
            PoolId::Named(name) => {
                let addresses = self.service.pools.get(name).into_iter().flatten();
                (0..).zip(addresses.copied()).collect()
            }
        };
        let earlier = self.earlier_pools.get(&id).copied();
        let pool = self.pool_builder.build(&addresses, earlier);
        let out = &mut self.out;
        out.last_departure = out.last_departure.max(pool.last_departure);
        out.complete_since = out.complete_since.max(pool.complete_since);
        let at = (!pool.is_empty()).then_some(out.pools.len());
        out.pools.extend(at.map(|_| (id.clone(), pool)));
        self.built.insert(id, at);
        at
    }
}
