//! Finds each Service's backends, and which of its addresses it may keep.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use hashbrown::HashMap;
use picket_model::{Document, Port};

use super::claims::{Claims, conflict};
use super::ranges::Ranges;
use super::{LabelIndex, Site};
use crate::inventory::Entry;
use crate::resources::{Claim, Service, Slice};
use crate::{Kind, NoticeKind};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub struct Served<'a> {
    pub service: &'a Entry<Service>,
    /// The positions among the site's pods of those that its selector picks.
    pub selected: Vec<usize>,
    /// From its slices or, if it has none, from its selector.
    pub backends: Vec<Backend>,
}

#[derive(Clone, Copy)]
pub struct Backend {
    /// The Service's own port.
    pub port: Port,
    /// As the Service's cluster sees it.
    pub address: IpAddr,
    pub target: Port,
}

impl Entry<Slice> {
    pub fn service_name(&self) -> Option<&str> {
        match self.key.kind {
            Kind::Endpoints => Some(&self.key.name),
            _ => self.meta.label(SERVICE_NAME),
        }
    }
}

pub fn resolve(sites: &mut [Site<'_>]) {
    for site in sites {
        let inventory = site.inventory;
        let mut slices = HashMap::<_, Vec<&Slice>>::new();
        for slice in inventory.slices.iter() {
            let of = (slice.key.kind, &*slice.key.namespace, slice.service_name());
            slices.entry(of).or_default().push(&slice.spec);
        }
        let mut services = select(site);
        for served in &mut services {
            let key = &served.service.key;
            let of = |kind| slices.get(&(kind, &*key.namespace, Some(&*key.name)));
            served.backends = match of(Kind::EndpointSlice).or(of(Kind::Endpoints)) {
                Some(slices) => listed_backends(&served.service.spec, slices),
                None => selected_backends(site, served),
            };
        }
        site.services = services;
    }
}

fn select<'a>(site: &Site<'a>) -> Vec<Served<'a>> {
    let served = |service| Served {
        service,
        selected: Vec::new(),
        backends: Vec::new(),
    };
    let services = site.inventory.services.iter().map(served);
    let (mut selecting, others): (Vec<_>, Vec<_>) =
        services.partition(|served| !served.service.spec.selector.is_empty());
    let index = LabelIndex::new(selecting.iter().map(|&Served { service, .. }| {
        (
            Some(&*service.key.namespace),
            service.spec.selector.pairs().collect(),
        )
    }));
    for (at, listed) in site.pods.iter().enumerate() {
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

fn selected_backends(site: &Site<'_>, served: &Served<'_>) -> Vec<Backend> {
    let mut backends = Vec::new();
    for &at in &served.selected {
        let pod = &site.pods[at].pod.spec;
        let is_its_own = |address: &&IpAddr| site.by_address.get(*address) == Some(&at);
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

pub fn write(sites: &[Site<'_>], claims: &Claims<'_>, out: &mut Document) {
    let all: Vec<_> = (0..sites.len())
        .map(|at| claimants(sites, at, claims, out))
        .collect();
    for (at, site) in sites.iter().enumerate() {
        // Services that share an address, as behind one load balancer, become one entry for it.
        let mut entries = BTreeMap::<_, (&[&Served<'_>], Vec<IpAddr>)>::new();
        for (&address, (claim, services)) in &all[at] {
            let stronger =
                |other: &Claimants<'_, '_>| other.get(&address).is_some_and(|o| o.0 > *claim);
            match all.iter().position(stronger) {
                Some(rival) if !claims.is_declared(at, address) => {
                    let origin = site.origin(&services[0].service.key);
                    conflict(out, &origin, address, sites[rival].name());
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
                cluster: site.name().clone(),
                namespace: keys[0].namespace.clone(),
                name: keys[0].name.clone(),
                addresses,
                ports: ports(services),
            });
        }
    }
}

fn claimants<'s, 'a>(
    sites: &'s [Site<'a>],
    at: usize,
    claims: &Claims<'_>,
    out: &mut Document,
) -> Claimants<'s, 'a> {
    let site = &sites[at];
    let mut claimants = Claimants::new();
    let foreign = out
        .remaps
        .iter()
        .filter(|remap| remap.cluster != site.name());
    let remapped: Ranges = foreign.map(|remap| remap.seen).collect();
    for served in &site.services {
        for &(address, claim) in &served.service.spec.addresses {
            let origin = || site.origin(&served.service.key);
            // Load balancers on nodes' own addresses are common, and no fault.
            if claims.holder(at, address).is_some() || site.by_address.contains_key(&address) {
                continue;
            } else if let Some(owner) = claims.other_owner(at, address) {
                conflict(out, &origin(), address, sites[owner].name());
            } else if remapped.covers(address.into()) && !claims.is_declared(at, address) {
                let message =
                    format!("{address} is left out, as it is another cluster's, remapped");
                NoticeKind::AddressConflict.report(out, &origin(), message);
            } else if claim == Claim::External && claims.is_in_pod_range(at, address) {
                let message = format!("{address} is left out, as it is in a pod range");
                NoticeKind::AddressConflict.report(out, &origin(), message);
            } else if claim == Claim::External
                && !site.config.networks.is_empty()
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
