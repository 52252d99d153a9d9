//! A proxy's SPIFFE id, which the `rules` form of a permission matches.
//!
//! A MeshIdentity gives the proxies that it selects an id of the form
//! `spiffe://DOMAIN/ns/NAMESPACE/sa/ACCOUNT`. Other proxies have a certificate from the Mesh itself,
//! with the names `spiffe://MESH/SERVICE` and then one `kuma://` name for each tag. Envoy joins a
//! certificate's names with commas before it compares them, so only a prefix matches those.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::proxy::Proxy;
use crate::objects::kuma::MeshIdentity;
use crate::objects::kuma::labels::{DEFAULT_MESH, MESH, SERVICE};
use crate::objects::{Entry, Kind};
use crate::world::budget::{Allowance, Metered, STEP, labels_size};
use crate::world::{ClusterState, World};

const DEFAULT_DOMAIN: &str = "{{ .Mesh }}.{{ .Zone }}.mesh.local";
const DEFAULT_PATH: &str = "/ns/{{ .Namespace }}/sa/{{ .ServiceAccount }}";
/// The SPIFFE ID standard's limit.
const MAX_ID_BYTES: usize = 2048;

/// What issues the certificates of one mesh in one cluster.
pub struct Issuers<'a> {
    mesh: &'a str,
    /// Whether the Mesh object was read, and issues certificates.
    has_mtls: bool,
    /// In order of precedence, each with the cost of testing it against a proxy.
    identities: Vec<(&'a Entry<MeshIdentity>, usize)>,
    /// How the ids of other clusters start. This cluster writes its own templates, and could
    /// otherwise give its pods those ids.
    foreign_prefixes: Vec<String>,
}

impl<'a> Issuers<'a> {
    pub fn of(world: &World<'_>, cluster: &ClusterState<'a>, mesh: &'a str) -> Self {
        let own = id_prefix(cluster, mesh);
        let prefixes = world.clusters.iter().map(|it| id_prefix(it, mesh));
        let (inventory, mut identities) = (cluster.inventory, Vec::new());
        for entry in inventory.mesh_identities.iter() {
            let applies = entry.key.namespace == cluster.config.kuma_system_namespace()
                && entry.meta.label(MESH).unwrap_or(DEFAULT_MESH) == mesh;
            if let Some(selector) = entry.spec.selector.as_ref().filter(|_| applies) {
                identities.push((entry, STEP + labels_size(selector)));
            }
        }
        // The most specific selector wins, and then the first name.
        identities.sort_by_cached_key(|(it, _)| {
            Reverse(it.spec.selector.as_ref().map(|s| s.iter().count()))
        });
        let object = inventory.meshes.get(Kind::Mesh, "", mesh);
        Self {
            mesh,
            has_mtls: object.is_some_and(|it| it.spec.has_mtls),
            identities,
            foreign_prefixes: prefixes.filter(|it| *it != own).collect(),
        }
    }

    /// The ids that `proxy` may have, or `None` if a template gives no acceptable id. If nothing
    /// says which form is in use, it has both. A cluster cannot leave a declared `trust_domain` by
    /// reporting the older form.
    pub fn ids(
        &self,
        proxy: &Proxy<'_>,
        allowance: &Allowance<'_>,
    ) -> Metered<Option<Vec<String>>> {
        for &(entry, cost) in &self.identities {
            allowance.spend(cost)?;
            let MeshIdentity {
                selector,
                trust_domain,
                path,
            } = &entry.spec;
            let mut required = selector.iter().flat_map(|labels| labels.pairs());
            if required.all(|(key, value)| proxy.labels.get(key).is_some_and(|it| it == value)) {
                let id = self.templated(proxy, trust_domain.as_deref(), path.as_deref());
                return Ok(id.map(|id| vec![id]));
            }
        }
        let mut ids = vec![self.legacy(proxy)];
        if !self.has_mtls || proxy.cluster.config.trust_domain.is_some() {
            ids.extend(self.templated(proxy, None, None));
        }
        Ok(Some(ids))
    }

    fn legacy(&self, proxy: &Proxy<'_>) -> String {
        let services = proxy.presented().filter(|(key, _)| *key == SERVICE);
        let mut id = String::new();
        for (_, service) in services.collect::<BTreeSet<_>>() {
            id.extend(["spiffe://", self.mesh, "/", service, ","]);
        }
        id + "kuma://"
    }

    /// The operator's `trust_domain` replaces the one that the cluster reports.
    fn templated(
        &self,
        proxy: &Proxy<'_>,
        domain: Option<&str>,
        path: Option<&str>,
    ) -> Option<String> {
        let domain = proxy.cluster.config.trust_domain.as_deref().or(domain);
        let mut id = String::from("spiffe://");
        for mut rest in [
            domain.unwrap_or(DEFAULT_DOMAIN),
            path.unwrap_or(DEFAULT_PATH),
        ] {
            if rest.len() > MAX_ID_BYTES {
                return None;
            }
            while let Some((text, after)) = rest.split_once("{{") {
                let (action, after) = after.split_once("}}")?;
                let value = self.value(proxy, action.trim())?;
                if id.len() + value.len() > MAX_ID_BYTES {
                    return None;
                }
                id.extend([text, value]);
                rest = after;
            }
            id += rest;
        }
        let mut foreign = self.foreign_prefixes.iter();
        (!foreign.any(|prefix| id.starts_with(prefix))).then_some(id)
    }

    /// The value of one action of a Go template, if it is one that Kuma documents.
    fn value<'p>(&'p self, proxy: &'p Proxy<'_>, action: &str) -> Option<&'p str> {
        let label = |key: &str| proxy.labels.get(key).map(|value| value.as_str());
        match action {
            ".Mesh" => Some(self.mesh),
            ".Zone" => Some(proxy.zone()),
            ".Namespace" => Some(proxy.namespace()),
            ".ServiceAccount" => Some(&proxy.listed.pod.spec.service_account),
            ".Workload" => label("kuma.io/workload"),
            _ => label(
                action
                    .strip_prefix("label")?
                    .trim()
                    .strip_prefix('"')?
                    .strip_suffix('"')?,
            ),
        }
    }
}

/// How the ids of `cluster` start, as far as `clusters.toml` says.
fn id_prefix(cluster: &ClusterState<'_>, mesh: &str) -> String {
    let zone = cluster.config.kuma_zone.as_ref().unwrap_or(cluster.name());
    match &cluster.config.trust_domain {
        Some(domain) => format!("spiffe://{domain}/"),
        None => format!("spiffe://{mesh}.{zone}.mesh.local/"),
    }
}
