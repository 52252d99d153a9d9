//! Finds where a connection to a Service may end up, by reading every Service as written.

use std::net::IpAddr;

use picket_model::{Backend, Kind, Port, Service};

use crate::{AddressKind, Location, Snapshot};

/// The Services that take a connection, and their candidate backends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route<'a> {
    /// By namespace and name.
    pub services: Vec<&'a Service>,
    /// Each with its target port.
    pub backends: Vec<(Location, Port)>,
    /// Whether the connection must also be allowed to the host that has the address.
    pub includes_host: bool,
}

/// Returns `None` if the connection goes to `destination` itself.
pub fn route<'a>(snapshot: &'a Snapshot, destination: &Location, port: Port) -> Option<Route<'a>> {
    let (kind, address) = (destination.kind(), destination.address());
    let is_host = matches!(kind, AddressKind::Node | AddressKind::Network);
    if !is_host && kind != AddressKind::Service {
        return None;
    }
    let cluster = snapshot.cluster_name(destination.cluster()?);
    let services = snapshot.policy().services();
    let mut services: Vec<&Service> = services.filter(|it| it.cluster == cluster).collect();
    services.sort_by_key(|service| (&service.namespace, &service.name));

    let mut route = Route::default();
    for service in services {
        let is_external = is_host && service.external_addresses.contains(&address);
        let has_address = match is_host {
            true => is_external || service.node_addresses.contains(&address),
            false => service.addresses.contains(&address),
        };
        let mut ports = Vec::new();
        for entry in &service.ports {
            let is_listed = has_address && entry.port == port;
            route.includes_host |= is_listed && is_external;
            if is_listed || kind == AddressKind::Node && entry.on_nodes() == Some(port) {
                ports.push(entry.port);
            }
        }
        ports.sort_unstable();
        ports.dedup();
        route.services.extend(ports.first().map(|_| service));
        for port in ports {
            (route.backends).extend(candidates(snapshot, service, port, destination));
        }
    }
    (!is_host || !route.services.is_empty()).then_some(route)
}

/// The backends that could take a connection to `port` of `service`, dialled at `destination`.
fn candidates(
    snapshot: &Snapshot,
    service: &Service,
    port: Port,
    destination: &Location,
) -> Vec<(Location, Port)> {
    let (mut listed, mut pooled) = (Vec::<(IpAddr, u16)>::new(), Vec::new());
    let entries = service.ports.iter().filter(|entry| entry.port == port);
    for backend in entries.flat_map(|entry| &entry.backends) {
        match backend {
            Backend::Address(it) => listed.push((it.ip(), it.port())),
            Backend::Pool { name, port } => {
                pooled.extend(service.pools[name].iter().map(|&address| (address, *port)));
            }
        }
    }
    let (mut ready, mut terminating) = (Vec::new(), Vec::new());
    for (address, target) in listed.into_iter().chain(pooled) {
        let Some(cluster) = destination.cluster() else {
            continue;
        };
        let backend = snapshot.locate_seen_by(cluster, address);
        if address.is_ipv4() == destination.address().is_ipv4()
            && (!service.local || may_be_on(snapshot, &backend, destination))
        {
            let list = match service.terminating.contains(&address) {
                true => &mut terminating,
                false => &mut ready,
            };
            list.push((backend, Port::new(port.protocol, target)));
        }
    }
    if ready.is_empty() { terminating } else { ready }
}

/// False only if `destination` is a node, and `backend` is known to run somewhere else.
fn may_be_on(snapshot: &Snapshot, backend: &Location, destination: &Location) -> bool {
    let (Some(node), Some(backend)) = (snapshot.endpoint(destination), snapshot.endpoint(backend))
    else {
        return true;
    };
    backend.cluster == node.cluster
        && match backend.kind {
            Kind::Node => backend.name == node.name,
            _ => backend.node.as_ref().is_none_or(|name| *name == node.name),
        }
}
