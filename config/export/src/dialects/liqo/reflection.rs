//! The pods that segregation leaves open because they back a Service reflected into the peer.

use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::HashSet;
use picket_model::{Document, Name, Port, Ports, Selector};

use crate::config::Peering;
use crate::objects::Kind;
use crate::objects::annotations::SKIP_REFLECTION;
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::world::liqo::is_virtual;
use crate::world::{ClusterState, ListedPod};

const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const CONTROLLER: &str = "endpointslice-controller.k8s.io";

/// Tags the pods of `cluster` that `peer` may reach, and returns how rules name them and their ports.
/// A slice opens an address, so each family has its own tag.
pub fn open(
    cluster: &ClusterState<'_>,
    peer: &ClusterState<'_>,
    peering: &Peering,
    out: &mut Document,
) -> [(Selector, Ports); 2] {
    let tag = |is_ipv4: bool| {
        format_compact!(
            "reflected:{}:{}",
            peer.name(),
            if is_ipv4 { "ipv4" } else { "ipv6" }
        )
    };
    let (ports_only, is_consumer) = (
        peering.service_ports_only,
        peering.consumer == *cluster.name(),
    );
    for_each_backend(cluster, peer, is_consumer, |listed, address, ports| {
        let tag = tag(address.is_ipv4());
        for port in ports.filter(|_| ports_only) {
            listed.name_port(out, &tag, port);
        }
        listed.tag(out, tag);
    });
    ["0.0.0.0/0", "::/0"].map(|family| {
        let family: picket_model::Cidr = family.parse().expect("a valid range");
        let name: Name = tag(family.first().is_ipv4());
        let selector = Selector {
            listed_in: Some(cluster.name().clone()),
            tags: vec![name.clone()],
            ..family.into()
        };
        let protocol = None;
        (
            selector,
            if ports_only {
                Ports::Named { protocol, name }
            } else {
                Ports::Any
            },
        )
    })
}

fn for_each_backend(
    cluster: &ClusterState<'_>,
    peer: &ClusterState<'_>,
    is_consumer: bool,
    mut visit: impl FnMut(&ListedPod<'_>, IpAddr, &mut dyn Iterator<Item = Port>),
) {
    let inventory = cluster.inventory;
    let id = Some(peer.config.liqo_id());
    let nodes = inventory.nodes.iter();
    let nodes: Vec<_> = nodes
        .filter(|n| is_virtual(n) && n.meta.label(REMOTE_CLUSTER) == id)
        .collect();
    // Manifests from git have no Nodes, so the declared consumer needs none.
    if nodes.is_empty() && !is_consumer {
        return;
    }
    let offloadings = inventory.offloadings.iter();
    let offloadings = offloadings.filter(|o| o.key.name == "offloading" && o.spec.reaches(&nodes));
    let offloaded: HashSet<&str> = offloadings.map(|o| o.key.namespace.as_str()).collect();
    let is_reflected = |namespace: &str, service: &str| {
        let service = inventory.services.get(Kind::Service, namespace, service);
        let skip = service.and_then(|service| service.meta.annotations.get(SKIP_REFLECTION));
        offloaded.contains(namespace) && skip.is_none_or(|skip| skip.eq_ignore_ascii_case("false"))
    };
    let is_at_peer = |node: &Name| {
        nodes
            .iter()
            .any(|virtual_node| virtual_node.key.name == *node)
    };
    let pod_at = |namespace: &Name, address: IpAddr| {
        let listed = &cluster.pods[*cluster.by_address.get(&address)?];
        (listed.pod.key.namespace == *namespace && !is_at_peer(&listed.pod.spec.node))
            .then_some(listed)
    };

    for slice in inventory.slices.iter() {
        let namespace = &slice.key.namespace;
        if slice.key.kind != Kind::EndpointSlice
            || slice.meta.label(MANAGED_BY) != Some(CONTROLLER)
            || !is_reflected(namespace, slice.service_name().unwrap_or_default())
        {
            continue;
        }
        for subset in &slice.spec.subsets {
            for &(address, _) in subset.backends.iter().filter(|(_, node)| !is_at_peer(node)) {
                if let Some(listed) = pod_at(namespace, address) {
                    visit(
                        listed,
                        address,
                        &mut subset.ports.iter().map(|(_, port)| *port),
                    );
                }
            }
        }
    }
    // No controller has made slices for stand-in pods.
    for served in &cluster.services {
        let key = &served.service.key;
        for backend in served
            .backends
            .iter()
            .filter(|_| is_reflected(&key.namespace, &key.name))
        {
            let listed = pod_at(&key.namespace, backend.address);
            if let Some(listed) = listed.filter(|listed| listed.pod.spec.stand_in) {
                visit(
                    listed,
                    backend.address,
                    &mut std::iter::once(backend.target),
                );
            }
        }
    }
}
