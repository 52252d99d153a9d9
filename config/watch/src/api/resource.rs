//! The names and paths of kinds in the Kubernetes API.

use picket_export::Kind;

/// Kinds that earlier versions of `deploy/kubernetes/reader.yaml`, the proxy and the agent do not
/// allow. If one is forbidden, the export raises a notice and goes on without it, so that upgrading
/// the exporter first does not close the border. So do the kinds of a [`plugin`]. Add every other new
/// kind here.
const OPTIONAL: &[&str] = &[
    "ciliumnodes.cilium.io",
    "meshes.kuma.io",
    "meshidentities.kuma.io",
    "servicecidrs.networking.k8s.io",
];

/// The group in which Calico stores its objects.
pub const CALICO_STORED: &str = "crd.projectcalico.org";
/// The group in which users write Calico's objects.
pub const CALICO_PUBLIC: &str = "projectcalico.org";

/// The kinds that are listed and watched in a live cluster.
pub fn watched_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.is_watched())
}

pub fn is_optional(kind: Kind) -> bool {
    plugin(kind).is_some() || OPTIONAL.contains(&resource_name(kind).as_str())
}

/// The network plugin or mesh whose policies need this kind. Its kinds refer to each other, so they
/// are read together or not at all: a policy without its tier or group would get wrong verdicts.
pub fn plugin(kind: Kind) -> Option<&'static str> {
    match kind.group() {
        "cilium.io" if kind != Kind::CiliumNode => Some("Cilium"),
        CALICO_STORED | CALICO_PUBLIC => Some("Calico"),
        _ if is_only_for_plugin(kind) => Some("Calico"),
        "crd.antrea.io" => Some("Antrea"),
        "security.istio.io" => Some("Istio"),
        _ => None,
    }
}

/// Whether every cluster has this kind, but it is read only where its [`plugin`] is installed.
pub fn is_only_for_plugin(kind: Kind) -> bool {
    kind == Kind::ServiceAccount
}

/// The watched kinds, in the sets that are listed together: those of one [`plugin`], or one alone.
pub fn kind_sets() -> Vec<Vec<Kind>> {
    let mut kinds = Vec::from_iter(watched_kinds());
    kinds.sort_by_key(|&kind| plugin(kind));
    let sets = kinds.chunk_by(|&a, &b| plugin(a).is_some() && plugin(a) == plugin(b));
    sets.map(Vec::from).collect()
}

/// Whether every API server has this kind. A server that lacks one is not an API server, and must
/// not be mistaken for an empty cluster.
pub fn is_always_served(kind: Kind) -> bool {
    let is_built_in = matches!(
        kind.group(),
        "" | "apps" | "batch" | "discovery.k8s.io" | "networking.k8s.io"
    );
    is_built_in && !is_optional(kind)
}

/// The path under which a version of an API group is served.
pub fn group_path(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{version}"),
        group => format!("/apis/{group}/{version}"),
    }
}

/// The kind as `kubectl` and RBAC name it: `networkpolicies.networking.k8s.io`.
pub fn resource_name(kind: Kind) -> String {
    match kind.group() {
        "" => kind.plural().into(),
        group => format!("{}.{group}", kind.plural()),
    }
}
