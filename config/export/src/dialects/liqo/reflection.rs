//! The pods that segregation leaves open because they back a Service reflected into the peer.

use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::HashSet;
use picket_model::{Document, Name, Port, Ports, Selector};

use crate::config::{Peering, Reflection};
use crate::dialects::over_limit::try_lower;
use crate::objects::annotations::{ALLOW_REFLECTION, SKIP_REFLECTION};
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::objects::{Entry, Key, Kind, Meta, Node};
use crate::world::budget::{NAMED_PORT, STEP};
use crate::world::liqo::is_virtual;
use crate::world::{Additions, ClusterState, ListedPod};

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
    let offloaded = offloaded_namespaces(cluster, peer, is_consumer, out);
    let mut additions = Additions::default();
    for_each_pool(cluster, peer, &offloaded, |key, pods, ports| {
        let ports = if ports_only { ports } else { &[] };
        try_lower(cluster, key, "it opens no port", out, |allowance, _| {
            allowance.spend(pods.len() * ports.len() * NAMED_PORT)?;
            for (listed, address) in pods {
                let tag = tag(address.is_ipv4());
                additions.add(
                    listed,
                    [tag.clone()],
                    ports.iter().map(|&port| (tag.clone(), port)),
                );
            }
            Ok(())
        });
    });
    additions.write(out);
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

/// The virtual nodes of `cluster` that represent `peer`.
fn virtual_nodes<'a>(
    cluster: &ClusterState<'a>,
    peer: &ClusterState<'_>,
) -> impl Iterator<Item = &'a Entry<Node>> {
    let (nodes, id) = (cluster.inventory.nodes.iter(), Some(peer.config.liqo_id()));
    nodes.filter(move |node| is_virtual(node) && node.meta.label(REMOTE_CLUSTER) == id)
}

/// The namespaces that `cluster` offloads to `peer`.
fn offloaded_namespaces<'a>(
    cluster: &ClusterState<'a>,
    peer: &ClusterState<'_>,
    is_consumer: bool,
    out: &mut Document,
) -> HashSet<&'a str> {
    let (nodes, mut offloaded) = (Vec::from_iter(virtual_nodes(cluster, peer)), HashSet::new());
    // Manifests from git have no Nodes, so the declared consumer needs none.
    if nodes.is_empty() && !is_consumer {
        return offloaded;
    }
    for Entry { key, spec, .. } in cluster
        .inventory
        .offloadings
        .iter()
        .filter(|it| it.key.name == "offloading")
    {
        try_lower(
            cluster,
            key,
            "no Service of its namespace counts as reflected",
            out,
            |allowance, _| {
                allowance.spend(spec.comparisons().saturating_mul(nodes.len() * STEP))?;
                offloaded.extend(spec.reaches(&nodes).then_some(key.namespace.as_str()));
                Ok(())
            },
        );
    }
    offloaded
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

/// Calls `visit` with each object that reflects pods, those pods, and their target ports.
fn for_each_pool<'a>(
    cluster: &'a ClusterState<'a>,
    peer: &ClusterState<'_>,
    offloaded: &HashSet<&str>,
    mut visit: impl FnMut(&Key, &[(&'a ListedPod<'a>, IpAddr)], &[Port]),
) {
    let inventory = cluster.inventory;
    let reflection = cluster.config.liqo_reflection;
    let nodes: HashSet<&Name> = virtual_nodes(cluster, peer)
        .map(|node| &node.key.name)
        .collect();
    let is_at_peer = |node: &Name| nodes.contains(node);
    let pod_at = |namespace: &Name, address: IpAddr| {
        let listed = &cluster.pods[*cluster.by_address.get(&address)?];
        (listed.pod.key.namespace == *namespace && !is_at_peer(&listed.pod.spec.node))
            .then_some((listed, address))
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
            let here = subset.endpoints.iter().filter(|it| !is_at_peer(&it.node));
            let pods: Vec<_> = here
                .filter_map(|it| pod_at(namespace, it.address))
                .collect();
            let ports: Vec<Port> = subset.ports.iter().map(|(_, port)| *port).collect();
            visit(&slice.key, &pods, &ports);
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
        for pool in &served.pools {
            let pods = (pool.backends.iter()).filter_map(|&(it, _)| pod_at(&key.namespace, it));
            let pods: Vec<_> = pods.filter(|(it, _)| it.pod.spec.stand_in).collect();
            visit(key, &pods, &pool.target_ports().collect::<Vec<_>>());
        }
    }
}
