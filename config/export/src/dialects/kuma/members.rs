//! Which pods belong to a mesh.

use hashbrown::{HashMap, HashSet};
use picket_model::{Document, Name};

use super::proxy::{Proxy, gateway_mark, is_enabled};
use crate::objects::annotations::{KUMA_EGRESS, KUMA_INGRESS};
use crate::objects::kuma::Dataplane;
use crate::objects::kuma::labels::{DEFAULT_MESH, MESH};
use crate::objects::{Entry, Kind, Pod, Service};
use crate::world::{ClusterState, ListedPod, PodRole, World};

const INJECTION: &str = "kuma.io/sidecar-injection";

/// The members of `mesh` that each cluster owns, in the order of the clusters. A pod that is over a
/// limit is closed, and is no member.
pub fn of_mesh<'a>(world: &'a World<'a>, mesh: &Name, out: &mut Document) -> Vec<Vec<Proxy<'a>>> {
    let is_member = |cluster: &ClusterState<'_>| cluster.config.kuma_meshes.contains(mesh);
    // A consumer writes its hosted pods' labels, but not those of the provider's namespace. So if
    // the consumer is no member, only that namespace can bring its pods into the mesh.
    let mut invited = HashSet::new();
    for cluster in world.clusters.iter().filter(|cluster| is_member(cluster)) {
        let injects = |it: &&ListedPod<'_>| {
            is_enabled(cluster.namespace_label(&it.pod.key.namespace, INJECTION))
        };
        invited.extend(
            cluster
                .pods
                .iter()
                .filter(injects)
                .map(|listed| listed.endpoint),
        );
    }
    let of_cluster = |cluster: &'a ClusterState<'a>| {
        let (mut proxies, dataplanes) = (Vec::new(), Dataplanes::of(cluster));
        for (listed, services) in cluster.pods.iter().zip(services_by_pod(cluster)) {
            let may_join = match listed.role {
                PodRole::Own => is_member(cluster),
                PodRole::Twin { .. } => is_member(cluster) || invited.contains(&listed.endpoint),
                PodRole::Hosted { .. } => false,
            };
            let dataplane = is_member(cluster)
                .then(|| dataplanes.of_pod(listed.pod))
                .flatten();
            if may_join && mesh_of(cluster, listed, dataplane) == Some(mesh) {
                match Proxy::new(cluster, listed, mesh, dataplane, &services) {
                    Ok(proxy) => proxies.push(proxy),
                    Err(over) => {
                        let tag = cluster.close(out, &listed.pod.key, over);
                        listed.add_tags(out, [tag]);
                    }
                }
            }
        }
        proxies
    };
    world.clusters.iter().map(of_cluster).collect()
}

/// The Services that select each of the cluster's pods.
pub fn services_by_pod<'a>(cluster: &ClusterState<'a>) -> Vec<Vec<&'a Entry<Service>>> {
    let mut services = vec![Vec::new(); cluster.pods.len()];
    for served in &cluster.services {
        for &at in &served.selected {
            services[at].push(served.service);
        }
    }
    services
}

/// Whether `listed` is a zone proxy of the older kind that `annotation` marks. Kuma runs those only
/// in its system namespace.
pub fn is_standalone(cluster: &ClusterState<'_>, listed: &ListedPod<'_>, annotation: &str) -> bool {
    listed.role == PodRole::Own
        && listed.pod.key.namespace == cluster.config.kuma_system_namespace()
        && is_enabled(listed.pod.meta.annotation(annotation))
}

/// The mesh of a pod, if it has a proxy.
pub fn mesh_of<'a>(
    cluster: &'a ClusterState<'_>,
    listed: &'a ListedPod<'_>,
    dataplane: Option<&'a Entry<Dataplane>>,
) -> Option<&'a str> {
    if [KUMA_INGRESS, KUMA_EGRESS]
        .iter()
        .any(|it| is_standalone(cluster, listed, it))
    {
        return None;
    }
    let pod = listed.pod;
    let label =
        |key| (pod.meta.label(key)).or_else(|| cluster.namespace_label(&pod.key.namespace, key));
    let recorded = dataplane.and_then(|d| d.spec.mesh.as_deref().or(d.meta.label(MESH)));
    let is_meshed =
        dataplane.is_some() || is_enabled(label(INJECTION)) || gateway_mark(pod) == Some("builtin");
    is_meshed.then(|| recorded.or(label(MESH)).unwrap_or(DEFAULT_MESH))
}

/// Finds a pod's Dataplane: by its name, or else by its address.
struct Dataplanes<'a> {
    cluster: &'a ClusterState<'a>,
    by_address: HashMap<(&'a str, std::net::IpAddr), &'a Entry<Dataplane>>,
}

impl<'a> Dataplanes<'a> {
    fn of(cluster: &'a ClusterState<'a>) -> Self {
        let inventory = cluster.inventory;
        // A Dataplane that belongs to one pod must not pass to the next pod that has its address.
        let has_no_pod = |it: &&Entry<Dataplane>| {
            inventory
                .pods
                .get(Kind::Pod, &it.key.namespace, &it.key.name)
                .is_none()
                && it
                    .meta
                    .controller
                    .as_ref()
                    .is_none_or(|owner| owner.kind != "Pod")
        };
        let unowned = inventory.dataplanes.iter().filter(has_no_pod);
        let by_address =
            unowned.filter_map(|it| Some(((&*it.key.namespace, it.spec.address?), it)));
        Self {
            cluster,
            by_address: by_address.collect(),
        }
    }

    fn of_pod(&self, pod: &'a Entry<Pod>) -> Option<&'a Entry<Dataplane>> {
        let (key, dataplanes) = (&pod.key, &self.cluster.inventory.dataplanes);
        let at_address = |&address| self.by_address.get(&(&*key.namespace, address)).copied();
        (dataplanes.get(Kind::Dataplane, &key.namespace, &key.name))
            .or_else(|| pod.spec.addresses.iter().find_map(at_address))
    }
}
