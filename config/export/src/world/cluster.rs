//! One cluster's objects, with its namespaces, pods and Services resolved.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::HashMap;
use picket_model::{Document, Labels, Name};

use super::served::Served;
use crate::config::{ClusterConfig, Config};
use crate::objects::liqo::Mapping;
use crate::objects::{Entry, Inventories, Inventory, Key, Pod};

/// Set by the export on every pod, node and namespace, whatever the object says.
pub const CLUSTER_LABEL: &str = "picket.internal/cluster";
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

/// One cluster's settings and objects, and what the export has worked out from them.
pub struct ClusterState<'a> {
    pub config: Cow<'a, ClusterConfig>,
    pub inventory: &'a Inventory,
    /// The labels of each namespace, whether it has a Namespace object or only other objects in it.
    pub namespaces: BTreeMap<&'a str, Labels>,
    /// The clusters that are peered with this one under `namespace_sameness`.
    pub sameness_peers: Vec<Name>,
    /// The Pod objects that own an address, which excludes `hostNetwork` pods.
    pub pods: Vec<ListedPod<'a>>,
    /// Positions in `pods`, by the address that this cluster knows the pod by.
    pub by_address: HashMap<IpAddr, usize>,
    pub services: Vec<Served<'a>>,
    /// The addresses from which Liqo sends the traffic of its nodes and node port clients: the
    /// first of each of its external ranges.
    pub masquerade_addresses: Vec<IpAddr>,
    /// The ranges of other clusters that it has remapped and that have nodes in them.
    pub remapped_nodes: Vec<(Name, Mapping)>,
}

/// A Pod object and the endpoint that it describes.
pub struct ListedPod<'a> {
    pub pod: &'a Entry<Pod>,
    /// Its position among the document's endpoints.
    pub endpoint: usize,
    pub role: PodRole,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PodRole {
    Own,
    /// The pod runs here for the consumer `cluster`, where its twin is at position `twin`.
    Hosted {
        cluster: usize,
        twin: usize,
    },
    /// The object is the twin of a pod that runs in the provider `cluster`.
    Twin {
        cluster: usize,
    },
}

impl ListedPod<'_> {
    /// Tags the identity that this object gives the endpoint.
    pub fn tag(&self, out: &mut Document, tag: Name) {
        let endpoint = &mut out.endpoints[self.endpoint];
        let tags = match self.role {
            PodRole::Twin { .. } => &mut endpoint.aliases[0].tags,
            _ => &mut endpoint.tags,
        };
        insert_sorted(tags, tag);
    }

    /// Adds `port` to the endpoint's port name `name`. Generated names must contain a `:`, so that
    /// they differ from containers' names.
    pub fn name_port(&self, out: &mut Document, name: &str, port: picket_model::Port) {
        let ports = &mut out.endpoints[self.endpoint].ports;
        ports.update(name, |ports| insert_sorted(ports, port));
    }
}

pub fn insert_sorted<T: Ord>(set: &mut Vec<T>, item: T) {
    if let Err(at) = set.binary_search(&item) {
        set.insert(at, item);
    }
}

impl<'a> ClusterState<'a> {
    pub(super) fn new(
        config: &'a Config,
        all: &Inventories,
        name: &'a Name,
        inventory: &'a Inventory,
    ) -> Self {
        let mut namespaces = BTreeMap::new();
        let mut add = |namespace: &'a str, labels: &Labels| {
            namespaces.entry(namespace).or_insert_with(|| {
                let mut labels = with_cluster(labels, name);
                labels.update(NAMESPACE_LABEL, |value| *value = namespace.into());
                labels
            });
        };
        for declared in inventory.namespaces.iter() {
            add(&declared.key.name, &declared.meta.labels);
        }
        let mut last = "";
        for key in inventory
            .stored_keys()
            .filter(|key| !key.namespace.is_empty())
        {
            if std::mem::replace(&mut last, &key.namespace) != key.namespace {
                add(&key.namespace, &Labels::default());
            }
        }
        let has_sameness =
            |other: &&Name| config.between(name, other).any(|p| p.namespace_sameness);
        Self {
            config: config.cluster(name),
            inventory,
            namespaces,
            sameness_peers: all.keys().filter(has_sameness).cloned().collect(),
            pods: Vec::new(),
            by_address: HashMap::new(),
            services: Vec::new(),
            masquerade_addresses: Vec::new(),
            remapped_nodes: Vec::new(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.config.name
    }

    pub fn origin(&self, key: &Key) -> Name {
        key.origin(self.name())
    }

    /// The origin of a rule or notice that is about the whole cluster.
    pub fn own_origin(&self) -> Name {
        format_compact!("cluster {}", self.name())
    }

    pub fn namespace_label(&self, namespace: &str, key: &str) -> Option<&str> {
        self.namespaces.get(namespace)?.get(key).map(Name::as_str)
    }
}

pub fn with_cluster(labels: &Labels, cluster: &Name) -> Labels {
    let mut labels = labels.clone();
    labels.update(CLUSTER_LABEL, |value| value.clone_from(cluster));
    labels
}
