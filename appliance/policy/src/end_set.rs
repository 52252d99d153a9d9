//! Matches the ends of connections against a [`Target`], for the filters of `flows`, `monitor` and
//! the like.
//!
//! An end matches by the names that it was reported with, so a name that is gone still matches past
//! records. The snapshot adds what those names do not show: aliases, a node's pods, and a Service's
//! node ports and backends.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Endpoint, Name, Port, Protocol, ServiceKind, ServicePort};

use crate::Snapshot;
use crate::name_index::{paths_of, workload_names};
use crate::services::ServiceView;
use crate::target::{Target, split_path};

/// What is known of one end of a connection, or of the connections of a whole workload.
#[derive(Clone, Copy, Debug, Default)]
pub struct EndNames<'a> {
    /// As on the wire.
    pub address: Option<IpAddr>,
    /// Set if `address` is a remapped one.
    pub real_address: Option<IpAddr>,
    pub port: Option<u16>,
    pub cluster: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub pod: Option<&'a str>,
    pub node: Option<&'a str>,
    /// Such as `Deployment/web`.
    pub workload: Option<&'a str>,
    pub service: Option<&'a str>,
}

/// Something in one cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Member {
    /// A pod or node, by namespace and name.
    Endpoint(Name, Name),
    Workload(Name, Name),
    Address(IpAddr),
    AnyNode,
}

type Key = (Name, Member);

/// A [`Target`], resolved against one snapshot.
#[derive(Clone)]
pub struct EndSet {
    target: Target,
    has_services: bool,
    members: HashSet<Key>,
    /// Those that are members only on some ports. Each list is sorted.
    on_ports: HashMap<Key, Vec<Arc<[Port]>>>,
}

impl EndSet {
    /// With `is_source`, a name does not stand for a Service.
    pub fn new(target: &Target, snapshot: &Snapshot, is_source: bool) -> Self {
        let mut set = Self {
            target: target.clone(),
            has_services: !is_source,
            members: HashSet::new(),
            on_ports: HashMap::new(),
        };
        let Target::Path(path) = target else {
            return set;
        };
        let path = split_path(path);
        let endpoints = snapshot.policy().endpoints();
        for endpoint in endpoints.filter(|it| paths_of(it).any(|it| it == path)) {
            set.members.extend(keys_of(endpoint));
        }
        for service in snapshot.services.views().filter(|_| !is_source) {
            let it = service.definition;
            if it.kind == ServiceKind::Service
                && [&*it.cluster, &it.namespace] == path[..2]
                && names_service(path[2], &it.name)
            {
                set.add_service(snapshot, &service);
            }
        }
        set
    }

    fn add_service(&mut self, snapshot: &Snapshot, service: &ServiceView) {
        let mut add = |key, ports: &Arc<[Port]>| {
            let lists = self.on_ports.entry(key).or_default();
            if !lists.last().is_some_and(|last| Arc::ptr_eq(last, ports)) {
                lists.push(ports.clone());
            }
        };
        let it = service.definition;
        let ports = sorted(it.ports.iter().map(|it| it.port));
        for address in it.all_addresses() {
            add((it.cluster.clone(), Member::Address(address)), &ports);
        }
        let node_ports = sorted(it.ports.iter().filter_map(ServicePort::on_nodes));
        add((it.cluster.clone(), Member::AnyNode), &node_ports);
        for pool in service.pools() {
            let targets = sorted(pool.ports.iter().map(|it| it.target));
            for (cluster, backend) in snapshot.own_backends(service, &pool) {
                match snapshot.endpoint(&backend) {
                    Some(endpoint) => keys_of(endpoint).for_each(|key| add(key, &targets)),
                    None => {
                        let cluster = snapshot.cluster_name(cluster).clone();
                        add((cluster, Member::Address(backend.address())), &targets);
                    }
                }
            }
        }
    }

    /// `protocol` is that of the end's port.
    pub fn contains(&self, end: &EndNames, protocol: Option<Protocol>) -> bool {
        match &self.target {
            Target::Range(cluster, range) => {
                let mut addresses = end.address.into_iter().chain(end.real_address);
                (cluster.as_deref()).is_none_or(|it| end.cluster == Some(it))
                    && addresses.any(|address| range.contains(address))
            }
            Target::Path(path) => {
                let port = protocol.zip(end.port).map(|(it, at)| Port::new(it, at));
                self.has_name(split_path(path), end) || self.has_member(end, port)
            }
        }
    }

    fn has_name(&self, [cluster, group, name]: [&str; 3], end: &EndNames) -> bool {
        let is_called = |name| {
            let mut names =
                (end.pod.into_iter().chain(end.node)).chain(workload_names(end.workload));
            names.any(|it| it == name)
                || self.has_services && end.service.is_some_and(|it| names_service(name, it))
        };
        end.cluster == Some(cluster)
            && match (end.namespace, name) {
                _ if group.is_empty() => true,
                (None, "") => is_called(group),
                (namespace, _) => namespace == Some(group) && (name.is_empty() || is_called(name)),
            }
    }

    fn has_member(&self, end: &EndNames, port: Option<Port>) -> bool {
        let (Some(cluster), namespace) = (end.cluster, end.namespace.unwrap_or_default()) else {
            return false;
        };
        let named = match end.pod.or(end.node) {
            Some(name) => Some(Member::Endpoint(namespace.into(), name.into())),
            None => (end.workload).map(|it| Member::Workload(namespace.into(), it.into())),
        };
        let address = end.real_address.or(end.address).map(Member::Address);
        let members = [named, address, end.node.map(|_| Member::AnyNode)];
        members.into_iter().flatten().any(|member| {
            let key: Key = (cluster.into(), member);
            let mut lists = self.on_ports.get(&key).into_iter().flatten();
            self.members.contains(&key)
                || port.is_some_and(|port| lists.any(|it| it.binary_search(&port).is_ok()))
        })
    }
}

fn names_service(name: &str, service: &str) -> bool {
    name.strip_prefix("Service/").unwrap_or(name) == service
}

fn keys_of(it: &Endpoint) -> impl Iterator<Item = Key> {
    let itself = Member::Endpoint(it.namespace.clone(), it.name.clone());
    let workload = (it.workload.clone()).map(|name| Member::Workload(it.namespace.clone(), name));
    let members = std::iter::once(itself).chain(workload);
    members.map(|member| (it.cluster.clone(), member))
}

fn sorted(ports: impl Iterator<Item = Port>) -> Arc<[Port]> {
    let mut ports = Vec::from_iter(ports);
    ports.sort_unstable();
    ports.into()
}
