//! Lists the addresses and ports at which clients reach each Service.
//!
//! A node port is open on every node. Nodes that rules cannot tell apart give the same decisions,
//! so only one node of each class is listed.

use std::net::IpAddr;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Backend, Endpoint, Kind, Port, Service, ServiceKind, ServicePort};
use picket_policy::{AddressKind, ClusterId, Location, Snapshot};

use crate::classes::{AddressClasses, ClassId};
use crate::names::{service_name, workload_name};

/// One address of a Service, with the ports that lead to the Service there.
pub(crate) struct Frontend<'a> {
    pub service: &'a Service,
    pub location: Location,
    pub ports: Rc<[Port]>,
    pub is_for_node_ports: bool,
}

impl Frontend<'_> {
    /// The name of its Service, or of the workload whose host ports these are.
    pub fn name(&self, snapshot: &Snapshot) -> String {
        let service = self.service;
        match service.kind {
            ServiceKind::Service if self.is_for_node_ports => {
                format!("{} (node ports)", service_name(service))
            }
            ServiceKind::Service => service_name(service),
            ServiceKind::HostPort => {
                let address = self
                    .location
                    .cluster()
                    .zip(backend_addresses(service).next());
                let pod = address.map(|(cluster, it)| snapshot.locate_seen_by(cluster, it));
                match pod.and_then(|pod| snapshot.endpoint(&pod)) {
                    Some(pod) => format!("{} (host ports)", workload_name(pod)),
                    None => service_name(service),
                }
            }
        }
    }
}

pub(crate) fn frontends<'a>(space: &AddressClasses<'a>) -> Vec<Frontend<'a>> {
    let snapshot = space.snapshot;
    let nodes = Nodes::of(space);
    let mut frontends = Vec::new();
    for service in snapshot.policy().services() {
        let Some(cluster) = snapshot.cluster_id(&service.cluster) else {
            continue;
        };
        let mut add = |location, ports: &Rc<[Port]>, is_for_node_ports| {
            frontends.push(Frontend {
                service,
                location,
                ports: ports.clone(),
                is_for_node_ports,
            });
        };
        let ports = service.ports.iter().map(|entry| entry.port).collect();
        let locate = |&address: &IpAddr| snapshot.locate_in(cluster, address);
        let own = service.addresses.iter().map(locate);
        let shared = (service.node_addresses.iter()).chain(&service.external_addresses);
        let shared = shared.map(locate);
        let shared =
            shared.filter(|it| matches!(it.kind(), AddressKind::Node | AddressKind::Network));
        // Only a local Service treats two addresses of one class differently.
        let mut classes = HashSet::new();
        let shared = shared.filter(|it| service.local || classes.insert(space.class_of(it)));
        for location in own
            .filter(|it| it.kind() == AddressKind::Service)
            .chain(shared)
        {
            add(location, &ports, false);
        }
        if service.has_node_ports() {
            let ports = service
                .ports
                .iter()
                .filter_map(ServicePort::on_nodes)
                .collect();
            for location in nodes.serving(space, service, cluster) {
                add(location, &ports, true);
            }
        }
    }
    frontends
}

struct Nodes<'a> {
    /// Each node's addresses, with their classes.
    by_name: HashMap<(ClusterId, &'a str), Vec<(ClassId, Location)>>,
    /// One address of each class.
    samples: HashMap<ClusterId, Vec<Location>>,
}

impl<'a> Nodes<'a> {
    fn of(space: &AddressClasses<'a>) -> Self {
        let snapshot = space.snapshot;
        let (mut by_name, mut samples) = (HashMap::new(), HashMap::new());
        let mut classes = HashSet::new();
        for node in snapshot
            .policy()
            .endpoints()
            .filter(|it| it.kind == Kind::Node)
        {
            let Some(cluster) = snapshot.cluster_id(&node.cluster) else {
                continue;
            };
            let locations = (node.addresses.iter()).map(|&it| snapshot.locate_in(cluster, it));
            for (class, location) in locations.filter_map(|it| Some((space.class_of(&it)?, it))) {
                let addresses: &mut Vec<_> = by_name.entry((cluster, &*node.name)).or_default();
                addresses.push((class, location));
                if classes.insert(class) {
                    samples
                        .entry(cluster)
                        .or_insert_with(Vec::new)
                        .push(location);
                }
            }
        }
        Self { by_name, samples }
    }

    /// The node addresses that stand for all those where the node ports of `service` lead somewhere.
    fn serving(
        &self,
        space: &AddressClasses,
        service: &Service,
        cluster: ClusterId,
    ) -> Vec<Location> {
        let mut seen = HashSet::new();
        let mut with_backends = Vec::new();
        for address in backend_addresses(service).filter(|_| service.local) {
            let backend = space.snapshot.locate_seen_by(cluster, address);
            let node = space.snapshot.endpoint(&backend).and_then(node_name);
            let addresses = node.and_then(|name| self.by_name.get(&(cluster, name)));
            for &(class, location) in addresses.into_iter().flatten() {
                if seen.insert((class, space.class_of(&backend))) {
                    with_backends.push(location);
                }
            }
        }
        if with_backends.is_empty() {
            return self.samples.get(&cluster).cloned().unwrap_or_default();
        }
        with_backends
    }
}

fn node_name(endpoint: &Endpoint) -> Option<&str> {
    match endpoint.kind {
        Kind::Node => Some(&endpoint.name),
        _ => endpoint.node.as_deref(),
    }
}

fn backend_addresses(service: &Service) -> impl Iterator<Item = IpAddr> {
    let listed = service.ports.iter().flat_map(|port| &port.backends);
    let listed = listed.filter_map(|backend| match backend {
        Backend::Address(address) => Some(address.ip()),
        Backend::Pool { .. } => None,
    });
    listed.chain(service.pools.values().flatten().copied())
}
