//! One cluster's objects, with its namespaces, pods and Services resolved.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::IpAddr;

use compact_str::format_compact;
use hashbrown::HashMap;
use picket_model::{Document, Labels, Name, NamedPorts, Namespace, Port};

use super::budget::{Budget, OverLimit, labels_size};
use super::served::Served;
use crate::config::{ClusterConfig, Config};
use crate::notice::NoticeKind;
pub use crate::objects::labels::{CLUSTER_LABEL, NAMESPACE_LABEL, SERVICE_ACCOUNT_LABEL};
use crate::objects::liqo::Mapping;
use crate::objects::{Entry, Inventories, Inventory, Key, Kind, Pod};

/// The tag of a pod or node that is over a limit. All its connections are denied.
pub const OVER_LIMIT_TAG: &str = "over-limit";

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
    pub budget: Budget<'a>,
    /// Why the whole cluster is over a limit. If it is, `inventory` is empty.
    pub oversize: Option<String>,
    /// The namespaces whose own labels are over a limit. Their pods are closed.
    pub oversize_namespaces: HashMap<&'a str, OverLimit>,
    /// Whether any of its pods or nodes has [`OVER_LIMIT_TAG`].
    pub has_closed_endpoints: Cell<bool>,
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
    /// Adds tags to the identity that this object gives the endpoint.
    pub fn add_tags(&self, out: &mut Document, new: impl IntoIterator<Item = Name>) {
        let endpoint = &mut out.endpoints[self.endpoint];
        let tags = match self.role {
            PodRole::Twin { .. } => &mut endpoint.aliases[0].tags,
            _ => &mut endpoint.tags,
        };
        tags.extend(new);
        tags.sort();
        tags.dedup();
    }

    /// Adds ports to the endpoint's port names. Generated names must contain a `:`, so that they
    /// differ from containers' names. Each call copies the endpoint's names, so add all at once.
    pub fn add_ports(&self, out: &mut Document, new: impl IntoIterator<Item = (Name, Port)>) {
        let mut added = BTreeMap::<Name, Vec<Port>>::new();
        for (name, port) in new {
            added.entry(name).or_default().push(port);
        }
        if added.is_empty() {
            return;
        }
        let named = &mut out.endpoints[self.endpoint].ports;
        for (name, ports) in &mut added {
            ports.extend(named.get(name).into_iter().flatten());
            ports.sort_unstable();
            ports.dedup();
        }
        let earlier = named
            .iter()
            .map(|(name, ports)| (name.clone(), ports.clone()));
        *named = earlier.chain(added).collect::<NamedPorts>();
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
            budget: Budget::new(&config.limits, inventory),
            oversize: None,
            oversize_namespaces: HashMap::new(),
            has_closed_endpoints: Cell::new(false),
        }
    }

    pub(super) fn write_namespaces(&mut self, out: &mut Document) {
        for (&name, labels) in &mut self.namespaces {
            if let Err(over) = self.budget.allowance(name).spend_entry(labels_size(labels)) {
                let kept = [
                    (CLUSTER_LABEL, self.config.name.clone()),
                    (NAMESPACE_LABEL, name.into()),
                ];
                *labels = kept.into_iter().collect();
                self.oversize_namespaces.insert(name, over);
                let origin = Key::new(Kind::Namespace, "", name).origin(&self.config.name);
                NoticeKind::OverLimit.report(
                    out,
                    &origin,
                    format!("{over}, so its pods are closed"),
                );
            }
            out.namespaces.push(Namespace {
                cluster: self.config.name.clone(),
                name: name.into(),
                labels: labels.clone(),
            });
        }
    }

    /// Reports that the pod or node `key` is over a limit. Returns the tag that closes it.
    pub fn close(&self, out: &mut Document, key: &Key, over: OverLimit) -> Name {
        self.has_closed_endpoints.set(true);
        let message = format!("{over}, so all its connections are denied");
        NoticeKind::OverLimit.report(out, &self.origin(key), message);
        OVER_LIMIT_TAG.into()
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

    pub fn service(&self, namespace: &str, name: &str) -> Option<&Served<'a>> {
        let found = self.services.binary_search_by(|served| {
            let key = &served.service.key;
            (key.namespace.as_str(), key.name.as_str()).cmp(&(namespace, name))
        });
        found.ok().map(|at| &self.services[at])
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

/// The labels of `pod` as `cluster` lists it. The derived ones replace any that the pod carries.
pub fn pod_labels(pod: &Entry<Pod>, cluster: &Name) -> Labels {
    let own = pod.meta.labels.pairs();
    let own = own.filter(|(key, _)| !key.starts_with(SERVICE_ACCOUNT_LABEL));
    let derived = [
        (CLUSTER_LABEL, cluster.as_str()),
        (SERVICE_ACCOUNT_LABEL, &pod.spec.service_account),
    ];
    let all = own.chain(derived);
    all.map(|(key, value)| (key, Name::from(value))).collect()
}
