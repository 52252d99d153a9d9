//! Finds each Service's backends, and which of its addresses it may keep.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use hashbrown::HashMap;
use picket_model::{Document, Port};

use super::claims::{Claims, conflict};
use super::cluster::ClusterState;
use super::label_index::LabelIndex;
use super::ranges::Ranges;
use super::served::{Backend, Served};
use crate::notice::NoticeKind;
use crate::objects::{Claim, Kind, Service, Slice};

pub fn resolve(clusters: &mut [ClusterState<'_>]) {
    for cluster in clusters {
        let inventory = cluster.inventory;
        let mut slices = HashMap::<_, Vec<&Slice>>::new();
        for slice in inventory.slices.iter() {
            let of = (slice.key.kind, &*slice.key.namespace, slice.service_name());
            slices.entry(of).or_default().push(&slice.spec);
        }
        let mut services = select(cluster);
        for served in &mut services {
            let key = &served.service.key;
            let of = |kind| slices.get(&(kind, &*key.namespace, Some(&*key.name)));
            served.backends = match of(Kind::EndpointSlice).or(of(Kind::Endpoints)) {
                Some(slices) => listed_backends(&served.service.spec, slices),
                None => selected_backends(cluster, served),
            };
        }
        cluster.services = services;
    }
}

fn select<'a>(cluster: &ClusterState<'a>) -> Vec<Served<'a>> {
    let served = |service| Served {
        service,
        selected: Vec::new(),
        backends: Vec::new(),
    };
    let services = cluster.inventory.services.iter().map(served);
    let (mut selecting, others): (Vec<_>, Vec<_>) =
        services.partition(|served| !served.service.spec.selector.is_empty());
    let index = LabelIndex::new(selecting.iter().map(|&Served { service, .. }| {
        (
            Some(&*service.key.namespace),
            service.spec.selector.pairs().collect(),
        )
    }));
    for (at, listed) in cluster.pods.iter().enumerate() {
        let (key, meta) = (&listed.pod.key, &listed.pod.meta);
        for candidate in index.candidates(&key.namespace, meta.labels.pairs()) {
            let served = &mut selecting[candidate];
            if served
                .service
                .spec
                .selector
                .pairs()
                .all(|(k, v)| meta.label(k) == Some(v))
            {
                served.selected.push(at);
            }
        }
    }
    selecting.extend(others);
    selecting
}

fn listed_backends(service: &Service, slices: &[&Slice]) -> Vec<Backend> {
    let mut backends = Vec::new();
    for subset in slices.iter().flat_map(|slice| &slice.subsets) {
        for &(ref name, target) in &subset.ports {
            let mut ports = service.ports.iter();
            let port = ports.find(|p| p.name == *name && p.port().protocol == target.protocol);
            let Some(port) = port.map(|port| port.port()) else {
                continue;
            };
            let addresses = subset.backends.iter();
            backends.extend(addresses.map(|&(address, _)| Backend {
                port,
                address,
                target,
            }));
        }
    }
    backends
}

fn selected_backends(cluster: &ClusterState<'_>, served: &Served<'_>) -> Vec<Backend> {
    let mut backends = Vec::new();
    for &at in &served.selected {
        let pod = &cluster.pods[at].pod.spec;
        let is_its_own = |address: &&IpAddr| cluster.by_address.get(*address) == Some(&at);
        for &address in pod.addresses.iter().filter(is_its_own) {
            backends.extend(served.service.spec.ports.iter().filter_map(|port| {
                let (port, target) = (port.port(), port.target_on(pod)?);
                Some(Backend {
                    port,
                    address,
                    target,
                })
            }));
        }
    }
    backends
}

/// For each address, the best claim to it in one cluster and the Services that make it.
type Claimants<'s, 'a> = BTreeMap<IpAddr, (Claim, Vec<&'s Served<'a>>)>;

pub fn write(clusters: &[ClusterState<'_>], claims: &Claims<'_>, out: &mut Document) {
    let all: Vec<_> = (0..clusters.len())
        .map(|at| claimants(clusters, at, claims, out))
        .collect();
    for (at, cluster) in clusters.iter().enumerate() {
        // Services that share an address, as behind one load balancer, become one entry for it.
        let mut entries = BTreeMap::<_, (&[&Served<'_>], Vec<IpAddr>)>::new();
        for (&address, (claim, services)) in &all[at] {
            let stronger =
                |other: &Claimants<'_, '_>| other.get(&address).is_some_and(|o| o.0 > *claim);
            match all.iter().position(stronger) {
                Some(rival) if !claims.is_declared(at, address) => {
                    let origin = cluster.origin(&services[0].service.key);
                    conflict(out, &origin, address, clusters[rival].name());
                }
                _ => {
                    let keys: Vec<_> = services.iter().map(|served| &served.service.key).collect();
                    entries
                        .entry(keys)
                        .or_insert((services, Vec::new()))
                        .1
                        .push(address);
                }
            }
        }
        for (keys, (services, addresses)) in entries {
            out.services.push(picket_model::Service {
                cluster: cluster.name().clone(),
                namespace: keys[0].namespace.clone(),
                name: keys[0].name.clone(),
                addresses,
                ports: ports(services),
            });
        }
    }
}

fn claimants<'s, 'a>(
    clusters: &'s [ClusterState<'a>],
    at: usize,
    claims: &Claims<'_>,
    out: &mut Document,
) -> Claimants<'s, 'a> {
    let cluster = &clusters[at];
    let mut claimants = Claimants::new();
    let foreign = out
        .remaps
        .iter()
        .filter(|remap| remap.cluster != cluster.name());
    let remapped: Ranges = foreign.map(|remap| remap.seen).collect();
    for served in &cluster.services {
        for &(address, claim) in &served.service.spec.addresses {
            let origin = || cluster.origin(&served.service.key);
            // Load balancers on nodes' own addresses are common, and no fault.
            if claims.holder(at, address).is_some() || cluster.by_address.contains_key(&address) {
                continue;
            } else if let Some(owner) = claims.other_owner(at, address) {
                conflict(out, &origin(), address, clusters[owner].name());
            } else if remapped.covers(address.into()) && !claims.is_declared(at, address) {
                let message =
                    format!("{address} is left out, as it is another cluster's, remapped");
                NoticeKind::AddressConflict.report(out, &origin(), message);
            } else if claim == Claim::External && claims.is_in_pod_range(at, address) {
                let message = format!("{address} is left out, as it is in a pod range");
                NoticeKind::AddressConflict.report(out, &origin(), message);
            } else if claim == Claim::External
                && !cluster.config.networks.is_empty()
                && !claims.is_declared(at, address)
            {
                // Any tenant may write `externalIPs`, and would then answer for that address.
                let message = format!("{address} is left out, as the cluster's `networks` lack it");
                NoticeKind::AddressConflict.report(out, &origin(), message);
            } else {
                let best = claimants.entry(address).or_insert((claim, Vec::new()));
                if claim > best.0 {
                    *best = (claim, Vec::new());
                }
                if claim == best.0 {
                    best.1.push(served);
                }
            }
        }
    }
    claimants
}

fn ports(services: &[&Served<'_>]) -> Vec<picket_model::ServicePort> {
    let mut ports = BTreeMap::<Port, Vec<SocketAddr>>::new();
    for served in services {
        for port in &served.service.spec.ports {
            ports.entry(port.port()).or_default();
        }
        for backend in &served.backends {
            let socket = SocketAddr::new(backend.address, backend.target.number);
            ports.entry(backend.port).or_default().push(socket);
        }
    }
    let entry = |(port, mut backends): (Port, Vec<SocketAddr>)| {
        backends.sort_unstable();
        backends.dedup();
        picket_model::ServicePort { port, backends }
    };
    ports.into_iter().map(entry).collect()
}
