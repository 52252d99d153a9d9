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
