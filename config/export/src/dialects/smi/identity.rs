//! Who a pod is to SMI, written as tags such as `ServiceAccount:till` and `Deployment:web`.
//! An offloaded pod is what its twin says, in both clusters.

use compact_str::format_compact;
use picket_model::{Document, Name, Protocol, Selector};
use serde::Deserialize;
use serde_json::Value;

use super::{ANY, Mesh};
use crate::field::{self, Checked, ensure};
use crate::schema::Matcher;
use crate::world::{Listed, PodQuery, Role, Site, World};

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

/// Narrows clients to those whose identity is in `namespace`, where a hosted pod does not run.
pub fn from_namespace(mut clients: PodQuery, namespace: &str) -> PodQuery {
    clients.tags.push(tag(NAMESPACE, namespace));
    clients
}

pub fn tag_pods(world: &World<'_>, out: &mut Document) {
    let has_roles = world
        .sites
        .iter()
        .any(|site| !site.inventory.bindings.is_empty());
    for site in &world.sites {
        for listed in &site.pods {
            let (home, pod) = match listed.role {
                Role::Hosted { site, twin } => {
                    (&world.sites[site], world.sites[site].pods[twin].pod)
                }
                _ => (site, listed.pod),
            };
            listed.tag(out, tag(NAMESPACE, &pod.key.namespace));
            listed.tag(out, tag(ACCOUNT, &pod.spec.service_account));
            let owners = home.inventory.controllers(pod);
            for owner in owners.filter(|owner| has_roles && WORKLOADS.contains(&&*owner.kind)) {
                listed.tag(out, tag(&owner.kind, &owner.name));
                listed.tag(out, tag(&owner.kind, ANY));
            }
        }
        if !site.inventory.bindings.is_empty() {
            tag_backends(site, out);
        }
    }
}

/// The port name for the TCP ports on which a pod serves `site`'s Service called `name`.
pub fn service_ports(site: &Site<'_>, name: &str) -> Name {
    format_compact!("{SERVICE}:{}:{name}", site.name())
}

fn tag_backends(site: &Site<'_>, out: &mut Document) {
    for served in &site.services {
        let key = &served.service.key;
        let is_own = |listed: &&Listed<'_>| listed.pod.key.namespace == key.namespace;
        for backend in served
            .backends
            .iter()
            .filter(|b| b.target.protocol == Protocol::TCP)
        {
            let listed = site
                .by_address
                .get(&backend.address)
                .map(|&at| &site.pods[at]);
            let Some(listed) = listed.filter(is_own) else {
                continue;
            };
            for name in [key.name.as_str(), ANY] {
                listed.tag(out, tag(SERVICE, name));
                listed.name_port(out, &service_ports(site, name), backend.target);
            }
        }
    }
}

/// An `IdentityBinding`'s schemes, any of which will do.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Identities {
    service_account: Option<Name>,
    pod_label_selector: Option<Matcher>,
    spiffe_identities: Vec<Name>,
}

/// A service account that a SPIFFE identity names, in a cluster with its trust domain.
struct Spiffe<'a> {
    site: &'a Site<'a>,
    namespace: &'a str,
    account: &'a str,
}

impl Identities {
    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            schemes: Identities,
        }
        let schemes = field::spec::<Spec>(object)?.schemes;
        let has_both = schemes.service_account.is_some() && schemes.pod_label_selector.is_some();
        ensure(
            !has_both,
            "spec.schemes",
            "set `serviceAccount` or `podLabelSelector`, not both",
        )?;
        Ok(schemes)
    }

    pub fn of_account(name: &Name) -> Self {
        Self {
            service_account: Some(name.clone()),
            ..Self::default()
        }
    }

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
        let local = local.flat_map(|pods| mesh.site.peers(&pods));
        let named = self.spiffe(mesh).map(|id| Selector {
            owner: Some(id.site.name().clone()),
            ..id.site
                .subject(&from_namespace(exact_account(id.account), id.namespace))
        });
        local.chain(named).collect()
    }

    /// Only pods of `namespace` in this cluster, whatever the SPIFFE entries name.
    pub(super) fn servers(&self, mesh: &Mesh<'_>, namespace: &str) -> Vec<Selector> {
        let is_here =
            |id: &Spiffe<'_>| id.site.name() == mesh.site.name() && id.namespace == namespace;
        let named = self
            .spiffe(mesh)
            .filter(is_here)
            .map(|id| exact_account(id.account));
        let all = self
            .account()
            .into_iter()
            .chain(self.labelled(namespace))
            .chain(named);
        all.map(|pods| mesh.site.subject(&pods.within(namespace)))
            .collect()
    }
}

/// Here `*` is no wildcard.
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
    let sites = world.sites.iter();
    let sites = sites.filter(|site| site.config.trust_domain.as_deref() == Some(domain));
    sites
        .map(|site| Spiffe {
            site,
            namespace,
            account,
        })
        .collect()
}
