//! Finds the Services that take a connection, from its destination address and port.
//!
//! Addresses that have the same Services share one table of ports, and all the nodes of a cluster
//! share one table of node ports. Addresses and ports are therefore never multiplied.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashMap;
use picket_model::{Port, Service};

use crate::{AddressKind, ClusterId, Location};

/// How many entries one cluster's port tables may have. The largest tables are left out first.
const MAX_ENTRIES: usize = 1_000_000;

/// A port of a Service, under the port that clients dial.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listener {
    dialled: Port,
    /// An index into the list that [`Listeners::new`] was given.
    pub service: u32,
    pub port: Port,
    /// Whether the address is one of the Service's `external_addresses`.
    pub is_external: bool,
}

/// Sorted. `None` if the table was left out because of [`MAX_ENTRIES`].
type PortTable = Option<Arc<[Listener]>>;

/// A cluster, a real address, and whether a node or a host has the address too.
type AddressKey = (ClusterId, IpAddr, bool);

/// The Services at one address, each with whether the address is external to it.
type Claims = Vec<(u32, bool)>;

#[derive(Default)]
pub(super) struct Listeners {
    /// The first Service at each address, and the address's ports.
    by_address: HashMap<AddressKey, (u32, PortTable)>,
    /// By cluster.
    node_ports: Vec<Vec<Listener>>,
    /// Whether any Service takes ports of a node or a host.
    pub has_shared_addresses: bool,
}

/// The listeners that one connection meets.
#[derive(Clone, Copy)]
pub(super) enum Found<'a> {
    /// Those on the address itself, and those on every node. At least one of them is not empty.
    Listeners([&'a [Listener]; 2]),
    PastLimit,
}

impl Listeners {
    pub fn new(services: &[(ClusterId, &Service)], clusters: usize) -> Self {
        let mut listeners = Self {
            node_ports: vec![Vec::new(); clusters],
            ..Self::default()
        };
        let mut claims = HashMap::<AddressKey, Claims>::new();
        for (&(cluster, service), at) in services.iter().zip(0..) {
            for (addresses, is_shared, is_external) in [
                (&service.addresses, false, false),
                (&service.node_addresses, true, false),
                (&service.external_addresses, true, true),
            ] {
                listeners.has_shared_addresses |= is_shared && !addresses.is_empty();
                for &address in addresses {
                    let claims = claims.entry((cluster, address, is_shared)).or_default();
                    claims.push((at, is_external));
                }
            }
            listeners.node_ports[cluster.index()].extend(service.ports.iter().filter_map(|port| {
                Some(Listener {
                    dialled: port.on_nodes()?,
                    service: at,
                    port: port.port,
                    is_external: false,
                })
            }));
        }
        for table in &mut listeners.node_ports {
            listeners.has_shared_addresses |= !table.is_empty();
            table.sort_unstable();
            table.dedup();
        }
        listeners.add_tables(services, claims);
        listeners
    }

    fn add_tables(
        &mut self,
        services: &[(ClusterId, &Service)],
        claims: HashMap<AddressKey, Claims>,
    ) {
        let ports = |service: u32| &services[service as usize].1.ports;
        let size = |claims: &Claims| claims.iter().map(|it| ports(it.0).len()).sum::<usize>();
        let sized = claims.into_iter().map(|(key, it)| (size(&it), it, key));
        let mut sized: Vec<_> = sized.collect();
        sized.sort_unstable();
        let mut entries = vec![0; self.node_ports.len()];
        for alike in sized.chunk_by(|one, other| one.1 == other.1) {
            let (size, claims, (cluster, ..)) = &alike[0];
            entries[cluster.index()] += size;
            let table = (entries[cluster.index()] <= MAX_ENTRIES).then(|| {
                let listeners = claims.iter().flat_map(|&(service, is_external)| {
                    ports(service).iter().map(move |port| Listener {
                        dialled: port.port,
                        service,
                        port: port.port,
                        is_external,
                    })
                });
                let mut listeners: Vec<Listener> = listeners.collect();
                listeners.sort_unstable();
                listeners.dedup();
                Arc::from(listeners)
            });
            let entry = |(.., key): &(_, _, AddressKey)| (*key, (claims[0].0, table.clone()));
            self.by_address.extend(alike.iter().map(entry));
        }
    }

    /// Returns `None` if no Service takes `port` at `destination`.
    pub fn find(&self, destination: &Location, port: Port) -> Option<Found<'_>> {
        let cluster = destination.cluster()?;
        let (is_shared, node_ports) = match destination.kind {
            AddressKind::Service => (false, &[][..]),
            AddressKind::Network => (true, &[][..]),
            AddressKind::Node => (true, &self.node_ports[cluster.index()][..]),
            _ => return None,
        };
        let on_address = match (self.by_address).get(&(cluster, destination.address(), is_shared)) {
            Some((_, Some(table))) => &**table,
            Some((_, None)) => return Some(Found::PastLimit),
            None => &[],
        };
        let found = [on_address, node_ports].map(|table| {
            let start = table.partition_point(|it| it.dialled < port);
            &table[start..table.partition_point(|it| it.dialled <= port)]
        });
        (found.iter().any(|it| !it.is_empty())).then_some(Found::Listeners(found))
    }

    /// The first of the Services whose own address `location` is.
    pub fn owner(&self, location: &Location) -> Option<u32> {
        let key = (location.cluster()?, location.address(), false);
        let (first, _) = self.by_address.get(&key)?;
        (location.kind == AddressKind::Service).then_some(*first)
    }

    /// The addresses whose tables were left out.
    pub fn past_limit(&self) -> impl Iterator<Item = IpAddr> {
        let left_out = self.by_address.iter().filter(|(_, it)| it.1.is_none());
        left_out.map(|((_, address, _), _)| *address)
    }
}
