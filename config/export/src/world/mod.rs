//! What is where, worked out once for all dialects.
//!
//! Every pod and node that keeps an address becomes exactly one endpoint of the document. A pod
//! that Liqo offloaded is listed by two clusters and is still one endpoint, in the provider.

mod claims;
mod endpoints;
mod label_index;
mod ranges;
mod select;
mod services;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{Document, Labels, Name, Namespace};

pub use claims::Claims;
pub use label_index::LabelIndex;
pub use select::PodQuery;
pub use services::Served;

use crate::dialects::liqo;
use crate::inventory::Entry;
use crate::object::Owner;
use crate::resources::{Pod, Workload};
use crate::{ClusterConfig, Config, Inventories, Inventory, Key, Kind};

/// Set by the export on every pod, node and namespace, whatever the object says.
pub const CLUSTER_LABEL: &str = "picket.internal/cluster";
pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

pub struct World<'a> {
    pub config: &'a Config,
    /// In name order.
    pub sites: Vec<Site<'a>>,
}

/// One cluster.
pub struct Site<'a> {
    pub config: Cow<'a, ClusterConfig>,
    pub inventory: &'a Inventory,
    /// Those it declares and those that its objects imply.
    pub namespaces: BTreeMap<&'a str, Labels>,
    /// The peers whose equally named namespaces count as its own.
    pub namesakes: Vec<Name>,
    /// Its Pod objects that have an address of their own.
    pub pods: Vec<Listed<'a>>,
    /// Positions in `pods`, by the address that this cluster knows the pod by.
    pub by_address: HashMap<IpAddr, usize>,
    pub services: Vec<Served<'a>>,
}

/// A Pod object and the endpoint that it describes.
pub struct Listed<'a> {
    pub pod: &'a Entry<Pod>,
    /// Its position among the document's endpoints.
    pub endpoint: usize,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Own,
    /// Run here for the consumer at `site`, which lists it as its pod `twin`.
    Hosted {
        site: usize,
        twin: usize,
    },
    /// Offloaded to the provider at `site`.
    Twin {
        site: usize,
    },
}

impl Listed<'_> {
    /// Tags the identity that this object gives the endpoint.
    pub fn tag(&self, out: &mut Document, tag: Name) {
        let endpoint = &mut out.endpoints[self.endpoint];
        let tags = match self.role {
            Role::Twin { .. } => &mut endpoint.aliases[0].tags,
            _ => &mut endpoint.tags,
        };
        insert_sorted(tags, tag);
    }

    /// Adds a port to a port name of the endpoint. Made-up names have a `:`, unlike containers'.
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

impl<'a> World<'a> {
    /// Also writes the clusters, remaps, namespaces, endpoints and services of `out`.
    pub fn build(config: &'a Config, inventories: &'a Inventories, out: &mut Document) -> Self {
        let site = |(name, inventory)| Site::new(config, inventories, name, inventory);
        let sites = inventories.iter().map(site).collect();
        let mut world = Self { config, sites };
        for site in &world.sites {
            let namespaces = site.namespaces.iter();
            out.namespaces
                .extend(namespaces.map(|(name, labels)| Namespace {
                    cluster: site.name().clone(),
                    name: (*name).into(),
                    labels: labels.clone(),
                }));
        }
        let mut network = liqo::Network::read(&world.sites);
        network.weigh_hearsay(config, &world.sites, out);
        let mut claims = claims::Claims::settle(&world.sites, &network, out);
        network.settle(&world.sites, &mut claims, out);
        endpoints::place(&mut world.sites, &claims, &network, out);
        network.write(&world.sites, &claims, out);
        services::resolve(&mut world.sites);
        services::write(&world.sites, &claims, out);
        world
    }

    pub fn site(&self, name: &str) -> Option<&Site<'a>> {
        self.sites.iter().find(|site| site.name() == name)
    }
}

impl<'a> Site<'a> {
    fn new(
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
        let is_namesake = |other: &&Name| config.between(name, other).any(|p| p.namespace_sameness);
        Self {
            config: config.cluster(name),
            inventory,
            namespaces,
            namesakes: all.keys().filter(is_namesake).cloned().collect(),
            pods: Vec::new(),
            by_address: HashMap::new(),
            services: Vec::new(),
        }
    }

    pub fn name(&self) -> &Name {
        &self.config.name
    }

    pub fn origin(&self, key: &Key) -> Name {
        key.origin(self.name())
    }

    pub fn namespace_label(&self, namespace: &str, key: &str) -> Option<&str> {
        self.namespaces.get(namespace)?.get(key).map(Name::as_str)
    }
}

fn with_cluster(labels: &Labels, cluster: &Name) -> Labels {
    let mut labels = labels.clone();
    labels.update(CLUSTER_LABEL, |value| value.clone_from(cluster));
    labels
}

impl Inventory {
    /// The workload that an owner reference leads to, if it was read.
    pub(crate) fn workload(&self, namespace: &str, owner: &Owner) -> Option<&Entry<Workload>> {
        let kind = *Kind::ALL.iter().find(|kind| kind.name() == owner.kind)?;
        let found = self.workloads.get(kind, namespace, &owner.name)?;
        let replaced = matches!((&found.meta.uid, &owner.uid), (Some(a), Some(b)) if a != b);
        (!replaced).then_some(found)
    }

    /// A pod's controller, that one's controller, and so on.
    pub(crate) fn controllers<'a>(
        &'a self,
        pod: &'a Entry<Pod>,
    ) -> impl Iterator<Item = &'a Owner> {
        /// Ends a loop of references.
        const MAX_CHAIN: usize = 8;
        let above = |owner: &&Owner| {
            let workload = self.workload(&pod.key.namespace, owner)?;
            workload.meta.controller.as_deref()
        };
        std::iter::successors(pod.meta.controller.as_deref(), above).take(MAX_CHAIN)
    }

    /// The kind and name of the outermost workload that runs a pod. Where its ReplicaSet was not
    /// read, the Deployment is inferred from their names, so no grant may rest on this.
    pub(crate) fn outermost<'a>(&'a self, pod: &'a Entry<Pod>) -> Option<(&'a str, &'a str)> {
        let owner = self.controllers(pod).last()?;
        let hash = pod.meta.label("pod-template-hash");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        Some(match deployment {
            Some(name) if owner.kind == Kind::ReplicaSet.name() => (Kind::Deployment.name(), name),
            _ => (&owner.kind, &owner.name),
        })
    }
}
