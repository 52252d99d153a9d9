//! Formats names and lists for reports.

use std::fmt::Display;

use picket_model::{Endpoint, Kind, Service, ServiceKind};

/// Joins the parts that are not empty with slashes.
pub(crate) fn path_name(parts: &[&str]) -> String {
    let parts: Vec<&str> = parts.iter().copied().filter(|p| !p.is_empty()).collect();
    parts.join("/")
}

/// A name that stays the same when an endpoint is replaced: the workload's name for a pod, and
/// `CLUSTER (nodes)` for a node.
pub(crate) fn workload_name(endpoint: &Endpoint) -> String {
    if endpoint.kind == Kind::Node {
        return format!("{} (nodes)", endpoint.cluster);
    }
    let name = endpoint.workload.as_ref().unwrap_or(&endpoint.name);
    path_name(&[&endpoint.cluster, &endpoint.namespace, name])
}

pub(crate) fn service_name(service: &Service) -> String {
    let name = match service.kind {
        ServiceKind::Service => format!("Service/{}", service.name),
        ServiceKind::HostPort => format!("{} (host ports)", service.name),
    };
    path_name(&[&service.cluster, &service.namespace, &name])
}

pub(crate) fn list(items: &[impl Display]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    items.join(", ")
}
