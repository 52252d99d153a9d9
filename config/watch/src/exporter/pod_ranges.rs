//! Refuses a live cluster whose pod ranges are unknown.
//!
//! A pod can send before the exporter has heard of it. Inside a pod range, its address is denied
//! until then. With no range it would count as an outside address, and its policies would not apply.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use ipnet::IpNet;
use picket_model::{Document, Kind};

const MAX_SUGGESTIONS: usize = 8;

pub fn check(document: &Document, cluster: &str) -> Result<()> {
    let mut clusters = document.clusters.iter();
    if clusters.any(|it| it.name == cluster && !it.pod_cidrs.is_empty()) {
        return Ok(());
    }
    let pods =
        (document.endpoints.iter()).filter(|it| it.cluster == cluster && it.kind == Kind::Pod);
    let ranges = pods.flat_map(|pod| &pod.addresses).map(|&address| {
        let usual_prefix = if address.is_ipv4() { 16 } else { 56 };
        IpNet::new_assert(address, usual_prefix).trunc()
    });
    let ranges = IpNet::aggregate(&Vec::from_iter(BTreeSet::from_iter(ranges)));
    let shown = ranges.iter().take(MAX_SUGGESTIONS).map(IpNet::to_string);
    let suggestion = match ranges.is_empty() {
        true => String::new(),
        false => format!(
            "; its present pods suggest pod_cidrs = {:?}, but check that against its network plugin",
            Vec::from_iter(shown)
        ),
    };
    bail!(
        "its Nodes report no pod range, so its policies would not apply to a new pod: set \
         `pod_cidrs` for this cluster in clusters.toml{suggestion}"
    )
}
