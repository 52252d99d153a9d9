//! Joins a Node with what its network plugin records about it.

use std::net::IpAddr;

use picket_model::Cidr;

use super::liqo;
use crate::objects::{CiliumNode, Entry, Inventory, Key, Kind, Node};

/// A node that is a machine, unlike Liqo's virtual nodes.
pub struct Machine<'a> {
    pub node: &'a Entry<Node>,
    cilium: Option<&'a Entry<CiliumNode>>,
}

pub fn machines(inventory: &Inventory) -> impl Iterator<Item = Machine<'_>> {
    let nodes = inventory.nodes.iter().filter(|it| !liqo::is_virtual(it));
    nodes.map(|node| Machine {
        node,
        cilium: (inventory.cilium_nodes).get(Kind::CiliumNode, "", &node.key.name),
    })
}

/// The pod ranges that a cluster's Nodes and Liqo objects report, each with its object.
pub fn reported_pod_ranges(inventory: &Inventory) -> impl Iterator<Item = (&Key, Cidr)> {
    let of_nodes = machines(inventory).map(|machine| machine.pod_ranges());
    let links = inventory.links.iter();
    let of_links = links.map(|link| (&link.key, link.spec.local_pods.as_slice()));
    let reports = of_nodes.chain(of_links);
    reports.flat_map(|(key, ranges)| ranges.iter().map(move |range| (key, *range)))
}

impl<'a> Machine<'a> {
    /// The addresses that its network plugin uses, some of which the Node may list too.
    pub fn plugin_addresses(&self) -> impl Iterator<Item = IpAddr> + use<'a> {
        let cilium = self.cilium.into_iter().flat_map(|it| &it.spec.addresses);
        self.node
            .spec
            .plugin_addresses
            .iter()
            .chain(cilium)
            .copied()
    }

    /// The ranges from which its pods get addresses, and the object that says so.
    pub fn pod_ranges(&self) -> (&'a Key, &'a [Cidr]) {
        match self.cilium.filter(|it| !it.spec.pod_cidrs.is_empty()) {
            Some(cilium) => (&cilium.key, &cilium.spec.pod_cidrs),
            None => (&self.node.key, &self.node.spec.pod_cidrs),
        }
    }
}
