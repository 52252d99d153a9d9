//! How reports spell names and lists.

use std::fmt::Display;

use picket_model::{Endpoint, Kind};

/// Joins the parts that are not empty with slashes.
pub(crate) fn path_name(parts: &[&str]) -> String {
    let parts: Vec<&str> = parts.iter().copied().filter(|p| !p.is_empty()).collect();
    parts.join("/")
}

/// The name that outlives an endpoint: its workload's, or that of all its cluster's nodes.
pub(crate) fn workload_name(endpoint: &Endpoint) -> String {
    if endpoint.kind == Kind::Node {
        return format!("{} (nodes)", endpoint.cluster);
    }
    let name = endpoint.workload.as_ref().unwrap_or(&endpoint.name);
    path_name(&[&endpoint.cluster, &endpoint.namespace, name])
}

pub(crate) fn list(items: &[impl Display]) -> String {
    let items: Vec<String> = items.iter().map(ToString::to_string).collect();
    items.join(", ")
}
