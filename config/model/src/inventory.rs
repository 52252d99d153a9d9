//! The inventory: clusters, their address ranges, and the pods and nodes in them.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::lenient::{self, is_default};
use crate::{Cidr, Labels, Name, NamedPorts};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub name: Name,
    /// The pod ranges. An address in them that no endpoint has is denied, because it may belong to
    /// a new pod whose policies are not known yet.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub pod_cidrs: Vec<Cidr>,
    /// The ranges of its Services' cluster IPs. On this cluster's side, an address in them that no
    /// Service has is denied like an unknown pod. They have no effect on other sides.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub service_cidrs: Vec<Cidr>,
    /// Other addresses located in this cluster.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub networks: Vec<Cidr>,
}

/// A one-to-one NAT: the cluster `seen_by` reaches the range `real` of `cluster` at `seen`. Host
/// bits are kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remap {
    pub cluster: Name,
    pub real: Cidr,
    pub seen_by: Name,
    pub seen: Cidr,
}

/// A namespace that is not declared has no labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Namespace {
    pub cluster: Name,
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
}

crate::keywords! {
    #[derive(Default)]
    pub enum Kind {
        #[default]
        Pod = "pod",
        Node = "node",
        /// A `hostNetwork` pod. It exists so that users can ask about it by name. The address
        /// belongs to the node, and no selector matches the pod.
        HostPod = "host-pod",
    }
}

/// A pod or node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Kind,
    /// The cluster that it runs in.
    pub cluster: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Name,
    pub name: Name,
    /// The cluster that owns it, if that is not `cluster`, as for a pod offloaded by Liqo.
    pub owner: Option<Name>,
    /// Distinguishes a pod from an earlier one with the same name.
    pub uid: Option<Name>,
    /// Its controller, such as `Deployment/web`.
    pub workload: Option<Name>,
    /// The node that runs it, which can always reach it. That traffic never crosses a border.
    pub node: Option<Name>,
    /// The exporter invented this pod from a workload's template. Offline commands accept it;
    /// `picket run` does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_in: bool,
    /// A pod that ends Geneve tunnels from its cluster's nodes, as Liqo's gateway does. Those
    /// tunnels are judged by the packets inside.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tunnel_gateway: bool,
    /// Its real addresses, before any remapping.
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Facts that the exporter derived, such as a service account. Unlike labels, a pod's author
    /// cannot set them.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub tags: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: NamedPorts,
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub aliases: Vec<Alias>,
}

/// The same pod as another cluster's API server lists it. A Liqo consumer lists the pods that it
/// has offloaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    pub listed_in: Name,
    pub namespace: Name,
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub tags: Vec<Name>,
}

/// An endpoint's name, labels and tags in one cluster's API server.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub listed_in: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub labels: &'a Labels,
    pub tags: &'a [Name],
}

impl Endpoint {
    pub fn owner(&self) -> &Name {
        self.owner.as_ref().unwrap_or(&self.cluster)
    }

    /// Its identity in the cluster that runs it, then its aliases.
    pub fn identities(&self) -> impl Iterator<Item = Identity<'_>> {
        let aliases = self.aliases.iter().map(|alias| Identity {
            listed_in: &alias.listed_in,
            namespace: &alias.namespace,
            name: &alias.name,
            labels: &alias.labels,
            tags: &alias.tags,
        });
        std::iter::once(self.identity()).chain(aliases)
    }

    /// Its identity in the cluster that runs it.
    pub fn identity(&self) -> Identity<'_> {
        Identity {
            listed_in: &self.cluster,
            namespace: &self.namespace,
            name: &self.name,
            labels: &self.labels,
            tags: &self.tags,
        }
    }
}

/// `cluster/namespace/name`, or `cluster/name` without a namespace.
impl fmt::Display for Identity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace {
            "" => write!(f, "{}/{}", self.listed_in, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.listed_in, self.name),
        }
    }
}
