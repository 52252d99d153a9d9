//! The pods that segregation leaves open because they back a Service reflected into the peer.

use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::HashSet;
use picket_model::{Document, Name, Port, Ports, Selector};

use crate::config::{Peering, Reflection};
use crate::objects::annotations::{ALLOW_REFLECTION, SKIP_REFLECTION};
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::objects::{Kind, Meta};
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

fn is_marked(meta: &Meta, annotation: &str) -> bool {
    let value = meta.annotations.get(annotation);
    value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

fn is_reflected(reflection: Reflection, meta: &Meta) -> bool {
    match reflection {
        Reflection::DenyList => !is_marked(meta, SKIP_REFLECTION),
        Reflection::AllowList => is_marked(meta, ALLOW_REFLECTION),
    }
}

/// A slice's own annotation overrides its Service's. Liqo does not reflect a slice that has both.
fn is_slice_reflected(reflection: Reflection, slice: &Meta, service: Option<&Meta>) -> bool {
    !is_marked(slice, SKIP_REFLECTION)
        && (is_marked(slice, ALLOW_REFLECTION)
            || is_reflected(reflection, service.unwrap_or(slice)))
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
    let reflection = cluster.config.liqo_reflection;
    let nodes: HashSet<&Name> = nodes.iter().map(|node| &node.key.name).collect();
    let is_at_peer = |node: &Name| nodes.contains(node);
    let pod_at = |namespace: &Name, address: IpAddr| {
        let listed = &cluster.pods[*cluster.by_address.get(&address)?];
        (listed.pod.key.namespace == *namespace && !is_at_peer(&listed.pod.spec.node))
            .then_some(listed)
    };

    for slice in inventory.slices.iter() {
        let namespace = &slice.key.namespace;
        let service = slice.service_name();
        let service =
            service.and_then(|name| inventory.services.get(Kind::Service, namespace, name));
        if slice.key.kind != Kind::EndpointSlice
            || slice.meta.label(MANAGED_BY) != Some(CONTROLLER)
            || !offloaded.contains(namespace.as_str())
            || !is_slice_reflected(reflection, &slice.meta, service.map(|it| &it.meta))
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
        if !offloaded.contains(key.namespace.as_str())
            || !is_reflected(reflection, &served.service.meta)
        {
            continue;
        }
        for backend in &served.backends {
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
