//! Recognises Liqo's virtual nodes and offloaded pods by their labels, in Liqo 0.10 and 1.x.

use hashbrown::HashMap;

use super::cluster::ClusterState;
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::objects::{Entry, Node, Pod};

/// Whether `node` is a virtual node, which represents a whole provider. The address that it lists
/// is that of the virtual kubelet's pod.
pub fn is_virtual(node: &Entry<Node>) -> bool {
    node.meta.label("liqo.io/type") == Some("virtual-node")
}

/// Maps the name of each virtual node of `cluster` to the position of the provider that it
/// represents.
pub fn virtual_nodes<'a>(
    clusters: &[ClusterState<'a>],
    cluster: &ClusterState<'a>,
) -> HashMap<&'a str, usize> {
    let nodes = cluster
        .inventory
        .nodes
        .iter()
        .filter(|node| is_virtual(node));
    let provider = |node: &'a Entry<Node>| {
        Some((
            node.key.name.as_str(),
            peer(clusters, cluster, node.meta.label(REMOTE_CLUSTER)?)?,
        ))
    };
    nodes.filter_map(provider).collect()
}

/// The position of the peer of `cluster` whose Liqo id is `id`.
pub fn peer(clusters: &[ClusterState<'_>], cluster: &ClusterState<'_>, id: &str) -> Option<usize> {
    let is_it =
        |other: &ClusterState<'_>| other.config.liqo_id() == id && other.name() != cluster.name();
    clusters.iter().position(is_it)
}

pub fn is_twin(pod: &Entry<Pod>) -> bool {
    pod.meta.label("liqo.io/shadowPod") == Some("true")
}

/// The id of the consumer that a pod's labels say it is hosted for.
pub fn claimed_consumer(pod: &Entry<Pod>) -> Option<&str> {
    let label = |key| pod.meta.label(key);
    label("liqo.io/managed-by").filter(|by| *by == "shadowpod")?;
    label("offloading.liqo.io/origin").or(label("virtualkubelet.liqo.io/origin"))
}

/// If `pod` is a Liqo 1.x gateway, the id of the peer that it leads to. A tenant can label a pod as
/// it likes, so the pod must also be in a namespace that Liqo made for that peer.
pub fn gateway_peer<'a>(cluster: &'a ClusterState<'_>, pod: &Entry<Pod>) -> Option<&'a str> {
    let namespace_label = |key| cluster.namespace_label(&pod.key.namespace, key);
    let is_gateway = pod.meta.label("networking.liqo.io/component") == Some("gateway")
        && namespace_label("liqo.io/tenant-namespace") == Some("true");
    is_gateway.then(|| namespace_label(REMOTE_CLUSTER))?
}
