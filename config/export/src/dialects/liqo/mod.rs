//! Liqo: recognising offloaded pods, address remapping, and the three connectivity modes.
//! Both Liqo 0.10 and 1.x are read.

mod companions;
mod modes;
mod network;
mod objects;
mod reflection;

use hashbrown::HashMap;

pub use companions::companions;
pub use modes::lower;
pub use network::Network;
pub use objects::{ExternalIp, Link, Offloading};

use crate::inventory::Entry;
use crate::resources::{Node, Pod};
use crate::world::Site;

/// The label that names the peer, on a virtual node, a hosted namespace or a `Configuration`.
pub const REMOTE_CLUSTER: &str = "liqo.io/remote-cluster-id";
pub const SKIP_REFLECTION: &str = "liqo.io/skip-reflection";

/// A virtual node stands for a whole provider. Its address is only that of the pod that runs it.
pub fn is_virtual(node: &Entry<Node>) -> bool {
    node.meta.label("liqo.io/type") == Some("virtual-node")
}

/// The virtual nodes of `site` that stand for another of `sites`, each with that one's position.
pub fn virtual_nodes<'a>(sites: &[Site<'a>], site: &Site<'a>) -> HashMap<&'a str, usize> {
    let nodes = site.inventory.nodes.iter().filter(|node| is_virtual(node));
    let provider = |node: &'a Entry<Node>| {
        Some((
            node.key.name.as_str(),
            peer(sites, site, node.meta.label(REMOTE_CLUSTER)?)?,
        ))
    };
    nodes.filter_map(provider).collect()
}

/// The position of the cluster that `site` calls `id`.
fn peer(sites: &[Site<'_>], site: &Site<'_>, id: &str) -> Option<usize> {
    let is_it = |other: &Site<'_>| other.config.liqo_id() == id && other.name() != site.name();
    sites.iter().position(is_it)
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
