//! Turns the host ports of pods into services that have one backend.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use hashbrown::{HashMap, HashSet};
use picket_model::{Backend, Document, Kind, Service, ServiceKind, ServicePort};

use crate::notice::NoticeKind;
use crate::objects::HostPort;
use crate::world::cluster::{ClusterState, ListedPod, PodRole};

/// Each entry lists the addresses of its pod's node. This limits their total in one cluster.
const MAX_ADDRESSES: usize = 1_000_000;

pub fn write_host_ports(cluster: &ClusterState<'_>, out: &mut Document) {
    let nodes = out.endpoints.iter();
    let nodes = nodes.filter(|it| it.kind == Kind::Node && it.cluster == cluster.name());
    let nodes: HashMap<_, _> = nodes.map(|node| (&node.name, &node.addresses)).collect();
    let all_on_nodes: HashSet<IpAddr> = nodes.values().copied().flatten().copied().collect();
    let (mut budget, mut past_limit) = (MAX_ADDRESSES, None);
    let running_here = cluster.pods.iter();
    for listed in running_here.filter(|it| !matches!(it.role, PodRole::Twin { .. })) {
        let pod = &listed.pod.spec;
        let mut by_host_ip = BTreeMap::<Option<IpAddr>, Vec<&HostPort>>::new();
        for port in &pod.host_ports {
            by_host_ip.entry(port.address).or_default().push(port);
        }
        let own = &out.endpoints[listed.endpoint].addresses;
        let on_node = nodes.get(&pod.node).map_or(&[][..], |it| it.as_slice());
        for (host_ip, ports) in by_host_ip {
            let mut service = entry(cluster, listed, own, &ports);
            if let Some(rest) = budget.checked_sub(on_node.len()) {
                budget = rest;
                service.node_addresses = forwarded(on_node, host_ip, own);
                // A Node may not list every address that it has. The pod's author chose this one,
                // so it is treated like `externalIPs`.
                let networks = &cluster.config.networks;
                let unlisted = host_ip.filter(|&it| {
                    !all_on_nodes.contains(&it) && networks.iter().any(|net| net.contains(it))
                });
                service.external_addresses.extend(unlisted);
            } else {
                past_limit.get_or_insert(&listed.pod.key);
                close_on_every_node(&mut service);
            }
            if service.all_addresses().next().is_some() || service.has_node_ports() {
                out.services.push(service);
            }
        }
    }
    drop(nodes);
    if let Some(key) = past_limit {
        let message = format!(
            "its host ports, and perhaps those of later pods, are denied on every node: the \
             addresses of the nodes under such pods add up to more than {MAX_ADDRESSES}, the limit"
        );
        NoticeKind::OverLimit.report(out, &cluster.origin(key), message);
    }
}

/// The entry for `ports` of a pod whose addresses are `own`, still without addresses.
fn entry(
    cluster: &ClusterState<'_>,
    listed: &ListedPod<'_>,
    own: &[IpAddr],
    ports: &[&HostPort],
) -> Service {
    let port = |host: &&HostPort| ServicePort {
        port: host.port,
        node_port: None,
        backends: (own.iter())
            .map(|&address| Backend::Address(SocketAddr::new(address, host.target)))
            .collect(),
    };
    Service {
        kind: ServiceKind::HostPort,
        cluster: cluster.name().clone(),
        namespace: listed.pod.key.namespace.clone(),
        name: listed.pod.key.name.clone(),
        ports: ports.iter().map(port).collect(),
        ..Service::default()
    }
}

/// The addresses among `on_node` that lead to a pod whose addresses are `own`.
fn forwarded(on_node: &[IpAddr], host_ip: Option<IpAddr>, own: &[IpAddr]) -> Vec<IpAddr> {
    let is_same_family = |one: IpAddr, other: IpAddr| one.is_ipv4() == other.is_ipv4();
    let listens_on = |&address: &IpAddr| match host_ip {
        Some(any) if any.is_unspecified() => is_same_family(any, address),
        Some(one) => one == address,
        None => true,
    };
    let is_forwarded = |&address: &IpAddr| own.iter().any(|&it| is_same_family(it, address));
    let addresses = on_node.iter().copied();
    addresses.filter(listens_on).filter(is_forwarded).collect()
}

fn close_on_every_node(service: &mut Service) {
    for port in &mut service.ports {
        port.node_port = Some(port.port.number);
        port.backends.clear();
    }
}
