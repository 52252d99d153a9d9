//! What is where: clusters, their addresses, and who has them.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::lenient::{self, is_default};
use crate::{Cidr, Labels, Name, NamedPorts, Port};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub name: Name,
    /// An address here that no endpoint has is denied: its policies cannot be known yet.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub pod_cidrs: Vec<Cidr>,
    /// Other addresses located in this cluster.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub networks: Vec<Cidr>,
}

/// `seen_by` knows the addresses `real` of `cluster` as `seen`, with the same host bits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remap {
    pub cluster: Name,
    pub real: Cidr,
    pub seen_by: Name,
    pub seen: Cidr,
}

/// A namespace that is not declared has no labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
        /// A pod on its node's network. It only gives the address a name to ask about: it does
        /// not own the address, and no selector matches it.
        HostPod = "host-pod",
    }
}

/// A pod or node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Kind,
    /// Where it runs.
    pub cluster: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Name,
    pub name: Name,
    /// Whose it is, if not `cluster`'s.
    pub owner: Option<Name>,
    /// Tells a pod from an earlier one of the same name.
    pub uid: Option<Name>,
    /// What runs it, such as `Deployment/web`. For reports only.
    pub workload: Option<Name>,
    /// The node that runs it, which can always reach it. That traffic never crosses a border.
    pub node: Option<Name>,
    /// Made up from a workload's template: fit for questions, not for traffic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_in: bool,
    /// Its real addresses, before any remapping.
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Facts that the exporter worked out, such as a service account. Unlike labels, a pod's
    /// author cannot set them.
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

/// How another cluster lists the same pod, as a consumer does the pods it has offloaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// An endpoint as one cluster lists it.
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

    /// Its identity where it runs, then its aliases.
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

    /// Its identity where it runs.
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

/// Addresses that stand for a set of backends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub cluster: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Name,
    pub name: Name,
    #[serde(deserialize_with = "lenient::parsed_list")]
    pub addresses: Vec<IpAddr>,
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub ports: Vec<ServicePort>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServicePort {
    pub port: Port,
    /// Addresses as the service's cluster sees them, each with its target port.
    #[serde(default, deserialize_with = "lenient::parsed_list")]
    pub backends: Vec<SocketAddr>,
}
