//! Parses Node and CiliumNode, with the addresses that network plugins give a node.

use std::net::IpAddr;

use hashbrown::HashSet;
use picket_model::{Cidr, Name};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked};
use super::schema::{self, Range};

const FLANNEL_PREFIX: &str = "flannel.alpha.coreos.com/";

/// The annotations in which a network plugin records an address of the node: that of the interface
/// which carries its overlay, or that of a tunnel device.
const ADDRESS_ANNOTATIONS: &[&str] = &[
    "flannel.alpha.coreos.com/public-ip",
    "flannel.alpha.coreos.com/public-ipv6",
    "projectcalico.org/IPv4Address",
    "projectcalico.org/IPv6Address",
    "projectcalico.org/IPv4IPIPTunnelAddr",
    "projectcalico.org/IPv4VXLANTunnelAddr",
    "projectcalico.org/IPv6VXLANTunnelAddr",
    "projectcalico.org/IPv4WireguardInterfaceAddr",
    "projectcalico.org/IPv6WireguardInterfaceAddr",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// From `status.addresses`, in that order.
    pub addresses: Vec<IpAddr>,
    /// The addresses that its annotations give it.
    pub plugin_addresses: Vec<IpAddr>,
    pub pod_cidrs: Vec<Cidr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    first: Name,
    #[serde(rename = "podCIDRs")]
    all: Vec<Range>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
}

#[derive(Deserialize)]
struct NodeAddress {
    /// An IP address or a host name.
    address: Name,
}

impl Node {
    pub fn read(object: &Value) -> Checked<Self> {
        let mut spec: Spec = field::or_default(object, "spec")?;
        if spec.all.is_empty() && !spec.first.is_empty() {
            let first = field::required(&object["spec"], "podCIDR");
            spec.all.push(first.map_err(|error| error.within("spec"))?);
        }
        let pod_cidrs: Vec<Cidr> = spec.all.into_iter().map(|range| range.0).collect();
        let status: Status = field::or_default(object, "status")?;
        let (listed, mut seen) = (status.addresses.iter(), HashSet::new());
        let addresses = listed.filter_map(|listed| schema::address(&listed.address));
        Ok(Self {
            addresses: addresses.filter(|&address| seen.insert(address)).collect(),
            plugin_addresses: plugin_addresses(&object["metadata"]["annotations"], &pod_cidrs),
            pod_cidrs,
        })
    }

    /// The first listed address of each family. Later ones may belong to its pods: on AWS a Node
    /// lists every private address of the instance.
    pub fn primary_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let first = |is_ipv4| self.addresses.iter().find(|it| it.is_ipv4() == is_ipv4);
        [first(true), first(false)].into_iter().flatten().copied()
    }
}

fn plugin_addresses(annotations: &Value, pod_cidrs: &[Cidr]) -> Vec<IpAddr> {
    let annotated = ADDRESS_ANNOTATIONS.iter().filter_map(|&key| {
        // Calico adds the subnet's prefix length to some.
        schema::address(annotations[key].as_str()?.split('/').next()?)
    });
    let mut addresses: Vec<IpAddr> = annotated.collect();
    if field::keys(annotations).any(|key| key.starts_with(FLANNEL_PREFIX)) {
        // The tunnel device has the first address of the node's pod range, and the bridge the next.
        for range in pod_cidrs {
            let second = range.net().hosts().find(|&host| host != range.first());
            addresses.extend([range.first()].into_iter().chain(second));
        }
    }
    addresses
}

/// Cilium's record of the Node that has the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct CiliumNode {
    /// The node's own addresses and its `CiliumInternalIP`.
    pub addresses: Vec<IpAddr>,
    /// If there are any, Cilium gives pods their addresses from these and not from the Node's.
    pub pod_cidrs: Vec<Cidr>,
}

impl CiliumNode {
    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            addresses: Vec<Address>,
            ipam: Ipam,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Address {
            ip: Name,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Ipam {
            #[serde(rename = "podCIDRs")]
            pod_cidrs: Vec<Range>,
        }
        let Spec { addresses, ipam } = field::or_default(object, "spec")?;
        let addresses = addresses.iter().filter_map(|it| schema::address(&it.ip));
        Ok(Self {
            addresses: addresses.collect(),
            pod_cidrs: ipam.pod_cidrs.iter().map(|range| range.0).collect(),
        })
    }
}
