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
#[derive(Clone)]
pub(crate) struct Frontend<'a> {
    pub service: &'a Service,
    pub location: Location,
    pub ports: Rc<[Port]>,
    /// For reports. A Service's node ports have a name of their own.
    pub name: String,
}

/// The frontends of two policies. If only one has a Service on the ports of a node or host, the
/// other gets the same addresses and ports under that name, since they lead to the host there.
pub(crate) fn paired_frontends<'a>(spaces: [&AddressClasses<'a>; 2]) -> [Vec<Frontend<'a>>; 2] {
    let mut both = spaces.map(frontends);
    let missing = [0, 1].map(|version| {
        let snapshot = spaces[version].snapshot;
        let names: HashSet<&str> = both[version].iter().map(|it| &*it.name).collect();
        let others = both[1 - version].iter();
        let others = others.filter(|it| is_host(&it.location) && !names.contains(&*it.name));
        let located = others.filter_map(|other| {
            let cluster = snapshot.cluster_id(&other.service.cluster)?;
            Some(Frontend {
                location: snapshot.locate_in(cluster, other.location.address()),
                ..other.clone()
            })
        });
        Vec::from_iter(located.filter(|it| is_host(&it.location)))
    });
    for (frontends, missing) in both.iter_mut().zip(missing) {
        frontends.extend(missing);
    }
    both
}

fn is_host(location: &Location) -> bool {
    matches!(location.kind(), AddressKind::Node | AddressKind::Network)
}

/// The name of `service`, or of the workload whose host ports it stands for.
fn report_name(snapshot: &Snapshot, service: &Service, cluster: ClusterId) -> String {
    let backend = backend_addresses(service).next();
    let pod = backend.filter(|_| service.kind == ServiceKind::HostPort);
    match pod.and_then(|it| snapshot.endpoint(&snapshot.locate_seen_by(cluster, it))) {
        Some(pod) => format!("{} (host ports)", workload_name(pod)),
        None => service_name(service),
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
        let name = report_name(snapshot, service, cluster);
        let mut add = |location, ports: &Rc<[Port]>, suffix: &str| {
            frontends.push(Frontend {
                service,
                location,
                ports: ports.clone(),
                name: format!("{name}{suffix}"),
            });
        };
        let ports = service.ports.iter().map(|entry| entry.port).collect();
        let locate = |&address: &IpAddr| snapshot.locate_in(cluster, address);
        let own = service.addresses.iter().map(locate);
        let shared = (service.node_addresses.iter()).chain(&service.external_addresses);
        let shared = shared.map(locate);
        let shared = shared.filter(is_host);
        // Only a local Service treats two addresses of one class differently.
        let mut classes = HashSet::new();
        let shared = shared.filter(|it| service.local || classes.insert(space.class_of(it)));
        for location in own
            .filter(|it| it.kind() == AddressKind::Service)
            .chain(shared)
        {
            add(location, &ports, "");
        }
        if service.has_node_ports() {
            let ports = service
                .ports
                .iter()
                .filter_map(ServicePort::on_nodes)
                .collect();
            for location in nodes.serving(space, service, cluster) {
                add(location, &ports, " (node ports)");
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
