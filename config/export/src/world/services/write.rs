//! Writes the model's entry for each Service.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use compact_str::format_compact;
use picket_model::{Backend, BorderFile, Document, Name, Port, Service, ServiceKind, ServicePort};

use super::addresses::{Addresses, assign};
use super::host_ports::write_host_ports;
use super::ranges::service_ranges;
use crate::objects::Readiness;
use crate::world::claims::Claims;
use crate::world::cluster::ClusterState;
use crate::world::served::{Pool, Served};

pub fn write(
    clusters: &[ClusterState<'_>],
    claims: &Claims<'_>,
    border: Option<&BorderFile>,
    out: &mut Document,
) {
    let named = border.into_iter().flat_map(BorderFile::services);
    let named = HashSet::<_>::from_iter(named.map(|it| [&it.cluster, &it.namespace, &it.name]));
    let ranges: Vec<_> = (0..clusters.len())
        .map(|at| service_ranges(clusters, at, claims, out))
        .collect();
    let assigned = assign(clusters, claims, &ranges, out);
    for (at, (cluster, addresses)) in clusters.iter().zip(assigned).enumerate() {
        let declared = &mut out.clusters[at];
        declared.service_cidrs = ranges[at].iter().collect();
        // A declared range also locates its addresses, which a reported range must not do.
        declared.networks.extend(&cluster.config.service_cidrs);
        let services = cluster.services.iter().zip(addresses);
        (out.services).extend(services.filter_map(|(it, addresses)| {
            let key = &it.service.key;
            let is_named = named.contains(&[cluster.name(), &key.namespace, &key.name]);
            entry(cluster, it, addresses, is_named)
        }));
        write_host_ports(cluster, out);
    }
}

/// A Service without an address, such as a headless one, is written so that users can ask about it
/// by name. Returns `None` if it also has no ports, unless a border rule names it.
fn entry(
    cluster: &ClusterState<'_>,
    served: &Served<'_>,
    addresses: Addresses,
    is_named: bool,
) -> Option<Service> {
    let (key, spec) = (&served.service.key, &served.service.spec);
    let mut service = Service {
        kind: ServiceKind::Service,
        cluster: cluster.name().clone(),
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        addresses: addresses.own,
        node_addresses: addresses.on_nodes,
        external_addresses: addresses.external,
        local: spec.is_local,
        ..Service::default()
    };
    if service.all_addresses().next().is_none() && spec.ports.is_empty() && !is_named {
        return None;
    }
    let mut backends = BTreeMap::<Port, Vec<Backend>>::new();
    let mut readiness = BTreeMap::<IpAddr, Readiness>::new();
    for pool in &served.pools {
        for &(address, state) in &pool.backends {
            let best = readiness.entry(address).or_insert(state);
            *best = state.min(*best);
        }
        add_pool(pool, true, &mut service.pools, &mut backends);
    }
    readiness.retain(|_, state| *state == Readiness::Terminating);
    service.terminating = readiness.into_keys().collect();
    for port in &spec.ports {
        let mut backends = backends.remove(&port.port()).unwrap_or_default();
        backends.sort_unstable();
        backends.dedup();
        service.ports.push(ServicePort {
            port: port.port(),
            node_port: port.node_port(),
            backends,
        });
    }
    service.ports.sort_by_key(|entry| entry.port);
    let mut unready = BTreeMap::new();
    for pool in served.pools.iter().filter(|_| is_named) {
        add_pool(pool, false, &mut service.pools, &mut unready);
    }
    service
        .unready
        .extend(unready.into_iter().map(|(port, mut backends)| {
            backends.sort_unstable();
            ServicePort {
                port,
                node_port: None,
                backends,
            }
        }));
    Some(service)
}

/// Adds the backends of `pool` that can get connections, or else the others. A pool that several
/// ports use is written once, under a name. Otherwise the port lists it.
fn add_pool(
    pool: &Pool,
    are_candidates: bool,
    named: &mut BTreeMap<Name, Vec<IpAddr>>,
    backends: &mut BTreeMap<Port, Vec<Backend>>,
) {
    let candidates = (pool.backends.iter())
        .filter(|(_, state)| (*state != Readiness::NotReady) == are_candidates);
    let mut addresses: Vec<IpAddr> = candidates.map(|&(address, _)| address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let uses = pool.targets.iter();
    let mut uses = uses.flat_map(|(target, ports)| ports.iter().map(|&port| (port, target.number)));
    let Some((port, target)) = uses.next().filter(|_| !addresses.is_empty()) else {
        return;
    };
    if pool.port_count() == 1 {
        let listed = addresses.iter().map(|&it| SocketAddr::new(it, target));
        return (backends.entry(port).or_default()).extend(listed.map(Backend::Address));
    }
    // The name follows from the first port, so that it stays the same while backends change.
    let mut name = format_compact!("{}-{}-{target}", port.protocol, port.number);
    if named.contains_key(&name) {
        name = format_compact!("{name}-{}", named.len());
    }
    for (port, target) in std::iter::once((port, target)).chain(uses) {
        backends.entry(port).or_default().push(Backend::Pool {
            name: name.clone(),
            port: target,
        });
    }
    named.insert(name, addresses);
}
