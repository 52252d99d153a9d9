//! The names and paths of kinds in the Kubernetes API.

use picket_export::Kind;

/// Kinds that earlier versions of `deploy/kubernetes/reader.yaml`, the proxy and the agent do not
/// allow. If one is forbidden, the export raises a notice and goes on without it, so that upgrading
/// the exporter first does not close the border. Add every new kind here.
const OPTIONAL: &[&str] = &[
    "ciliumnodes.cilium.io",
    "meshes.kuma.io",
    "meshidentities.kuma.io",
    "servicecidrs.networking.k8s.io",
];

/// The kinds that are listed and watched in a live cluster.
pub fn watched_kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.is_watched())
}

pub fn is_optional(kind: Kind) -> bool {
    OPTIONAL.contains(&resource_name(kind).as_str())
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
