//! A pod's SMI identity, written as tags such as `ServiceAccount:till` and `Deployment:web`. An
//! offloaded pod has the identity of its twin, in both clusters.

use compact_str::format_compact;
use picket_model::{Document, Name, Port, Protocol, Selector};

use super::mesh::Mesh;
use crate::dialects::over_limit::try_lower;
use crate::objects::PodQuery;
use crate::objects::smi::{ANY, Identities};
use crate::world::budget::NAMED_PORT;
use crate::world::{Additions, ClusterState, PodRole, World};

pub const ACCOUNT: &str = "ServiceAccount";
pub const SERVICE: &str = "Service";
const NAMESPACE: &str = "Namespace";

pub const WORKLOADS: &[&str] = &[
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Job",
];

pub fn tag(kind: &str, name: &str) -> Name {
    format_compact!("{kind}:{name}")
}

/// The pods that are, or belong to, the `kind` called `name`.
pub fn pods(kind: &str, name: &str) -> PodQuery {
    let is_everyone = kind == ACCOUNT && name == ANY;
    PodQuery {
        tags: Vec::from_iter((!is_everyone).then(|| tag(kind, name))),
        ..PodQuery::default()
    }
}

/// Narrows `clients` to those whose identity is in `namespace`. This uses a tag, because a hosted
/// pod runs in a namespace of another name.
pub fn from_namespace(mut clients: PodQuery, namespace: &str) -> PodQuery {
    clients.tags.push(tag(NAMESPACE, namespace));
    clients
}

pub fn tag_pods(world: &World<'_>, out: &mut Document) {
    let has_roles = world
        .clusters
        .iter()
        .any(|cluster| !cluster.inventory.bindings.is_empty());
    for cluster in &world.clusters {
        for listed in &cluster.pods {
            let (home, pod) = match listed.role {
                PodRole::Hosted { cluster, twin } => (
                    &world.clusters[cluster],
                    world.clusters[cluster].pods[twin].pod,
                ),
                _ => (cluster, listed.pod),
            };
            let account = [
                tag(NAMESPACE, &pod.key.namespace),
                tag(ACCOUNT, &pod.spec.service_account),
            ];
            let owners = home.inventory.controllers(pod);
            let owners = owners.filter(|owner| has_roles && WORKLOADS.contains(&&*owner.kind));
            let workloads = owners.flat_map(|it| [tag(&it.kind, &it.name), tag(&it.kind, ANY)]);
            listed.add_tags(out, account.into_iter().chain(workloads));
        }
        if !cluster.inventory.bindings.is_empty() {
            tag_backends(cluster, out);
        }
    }
}

/// The port name for the TCP ports on which a pod serves `cluster`'s Service called `name`.
pub fn service_ports(cluster: &ClusterState<'_>, name: &str) -> Name {
    format_compact!("{SERVICE}:{}:{name}", cluster.name())
}

fn tag_backends(cluster: &ClusterState<'_>, out: &mut Document) {
    let mut additions = Additions::default();
    for served in &cluster.services {
        let key = &served.service.key;
        let names = [key.name.as_str(), ANY];
        try_lower(cluster, key, "no role grants it", out, |allowance, _| {
            allowance.spend(served.pairs() * names.len() * NAMED_PORT)?;
            for pool in &served.pools {
                let is_tcp = |port: &Port| port.protocol == Protocol::TCP;
                let targets: Vec<Port> = pool.target_ports().filter(is_tcp).collect();
                let named = names.iter().flat_map(|name| {
                    let name = service_ports(cluster, name);
                    targets.iter().map(move |&port| (name.clone(), port))
                });
                let pods = (pool.backends.iter()).filter_map(|(it, _)| cluster.by_address.get(it));
                let pods = pods.map(|&at| &cluster.pods[at]);
                for listed in pods.filter(|it| it.pod.key.namespace == key.namespace) {
                    if !targets.is_empty() {
                        additions.add(listed, names.map(|name| tag(SERVICE, name)), named.clone());
                    }
                }
            }
            Ok(())
        });
    }
    additions.write(out);
}

/// A service account that a SPIFFE identity names, in a cluster with its trust domain.
struct Spiffe<'a> {
    cluster: &'a ClusterState<'a>,
    namespace: &'a str,
    account: &'a str,
}

impl Identities {
    fn account(&self) -> Option<PodQuery> {
        self.service_account.as_deref().map(exact_account)
    }

    fn labelled(&self, namespace: &str) -> Option<PodQuery> {
        let labels = self.pod_label_selector.as_ref()?;
        Some(PodQuery::matching(None, Some(labels)).within(namespace))
    }

    /// The SPIFFE entries that name no account of any cluster.
    pub(super) fn unknown_entries<'a>(
        &'a self,
        mesh: &'a Mesh<'_>,
    ) -> impl Iterator<Item = &'a Name> {
        self.spiffe_identities
            .iter()
            .filter(|entry| resolve(mesh.world, entry).is_empty())
    }

    fn spiffe<'a>(&'a self, mesh: &'a Mesh<'_>) -> impl Iterator<Item = Spiffe<'a>> {
        self.spiffe_identities
            .iter()
            .flat_map(|entry| resolve(mesh.world, entry))
    }

    pub(super) fn clients(&self, mesh: &Mesh<'_>, namespace: &str) -> Vec<Selector> {
        let account = self.account().map(|pods| from_namespace(pods, namespace));
        let local = account.into_iter().chain(self.labelled(namespace));
        let local = local.flat_map(|pods| mesh.cluster.peers(&pods));
        let named = self.spiffe(mesh).map(|id| Selector {
            owner: Some(id.cluster.name().clone()),
            ..id.cluster
                .subject(&from_namespace(exact_account(id.account), id.namespace))
        });
        local.chain(named).collect()
    }

    /// The pods that have this identity as servers. They are always in `namespace` of this cluster,
    /// whatever the SPIFFE entries name.
    pub(super) fn servers(&self, mesh: &Mesh<'_>, namespace: &str) -> Vec<Selector> {
        let is_here =
            |id: &Spiffe<'_>| id.cluster.name() == mesh.cluster.name() && id.namespace == namespace;
        let named = self
            .spiffe(mesh)
            .filter(is_here)
            .map(|id| exact_account(id.account));
        let all = self
            .account()
            .into_iter()
            .chain(self.labelled(namespace))
            .chain(named);
        all.map(|pods| mesh.cluster.subject(&pods.within(namespace)))
            .collect()
    }
}

/// The pods of the service account `name`, in which `*` is not a wildcard.
fn exact_account(name: &str) -> PodQuery {
    PodQuery {
        tags: vec![tag(ACCOUNT, name)],
        ..PodQuery::default()
    }
}

fn resolve<'a>(world: &'a World<'a>, entry: &'a str) -> Vec<Spiffe<'a>> {
    let parts: Vec<&str> = entry
        .strip_prefix("spiffe://")
        .unwrap_or(entry)
        .split('/')
        .collect();
    let &[domain, .., "ns", namespace, "sa", account] = parts.as_slice() else {
        return Vec::new();
    };
    let clusters = world.clusters.iter();
    let clusters =
        clusters.filter(|cluster| cluster.config.trust_domain.as_deref() == Some(domain));
    clusters
        .map(|cluster| Spiffe {
            cluster,
            namespace,
            account,
        })
        .collect()
}
