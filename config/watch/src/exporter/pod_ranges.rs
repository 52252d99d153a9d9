//! Refuses a live cluster whose pod ranges are unknown, in any address family that its pods use.
//!
//! A pod can send before the exporter has heard of it. Inside a pod range, its address is denied
//! until then. With no range it would count as an outside address, and its policies would not apply.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use ipnet::IpNet;
use picket_model::{Cidr, Document, Kind};

const MAX_SUGGESTIONS: usize = 8;

/// `own` is from [`picket_export::own_pod_ranges`]. It counts even where a peer's hosts keep it out of
/// `document`, so that no peer can have `cluster` refused.
pub fn check(document: &Document, cluster: &str, own: &[Cidr]) -> Result<()> {
    let clusters = document.clusters.iter().filter(|it| it.name == cluster);
    let known = clusters.flat_map(|it| &it.pod_cidrs).chain(own);
    let families = BTreeSet::from_iter(known.map(|range| range.first().is_ipv4()));
    let pods =
        (document.endpoints.iter()).filter(|it| it.cluster == cluster && it.kind == Kind::Pod);
    let addresses = pods.flat_map(|pod| &pod.addresses);
    let mut without_range = (addresses.filter(|it| !families.contains(&it.is_ipv4()))).peekable();
    let missing = match (families.is_empty(), without_range.peek()) {
        (true, _) => "",
        (false, Some(address)) if address.is_ipv4() => " for IPv4",
        (false, Some(_)) => " for IPv6",
        (false, None) => return Ok(()),
    };
    let ranges = without_range.map(|&address| {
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
        "its Nodes report no pod range{missing}, so its policies would not apply to a new pod: \
         set `pod_cidrs` for this cluster in clusters.toml{suggestion}"
    )
}

#[cfg(test)]
mod tests {
    use picket_model::{Cluster, Endpoint};

    use super::*;

    #[test]
    fn each_family_that_pods_use_needs_a_range() {
        let check_with = |ranges: &[&str], own: &[Cidr]| {
            let mut document = Document::default();
            document.clusters.push(Cluster {
                name: "west".into(),
                pod_cidrs: ranges.iter().map(|it| it.parse().unwrap()).collect(),
                ..Cluster::default()
            });
            document.endpoints.push(Endpoint {
                cluster: "west".into(),
                addresses: vec!["10.2.0.1".parse().unwrap(), "fd02::1".parse().unwrap()],
                ..Endpoint::default()
            });
            check(&document, "west", own).map_err(|why| why.to_string())
        };
        assert_eq!(check_with(&["10.2.0.0/16", "fd02::/56"], &[]), Ok(()));
        let own = ["fd09::/64".parse().unwrap()];
        assert_eq!(check_with(&["10.2.0.0/16"], &own), Ok(()));
        let message = check_with(&["10.2.0.0/16"], &[]).unwrap_err();
        assert!(message.contains("no pod range for IPv6"), "{message}");
        assert!(message.contains(r#"["fd02::/56"]"#), "{message}");
    }
}
