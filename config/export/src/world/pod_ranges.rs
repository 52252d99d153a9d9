//! Reports pods whose addresses lie outside every pod range of their cluster.
//!
//! Such a pod keeps its policies. But the next pod to start beside it counts as an outside address
//! until the export hears of it, and no policy applies to an outside address.

use std::net::IpAddr;

use ipnet::IpNet;
use picket_model::{Cidr, Document};

use super::claims::Claims;
use super::cluster::{ClusterState, PodRole};
use super::ranges::Ranges;
use crate::notice::NoticeKind;

/// How many ranges the notice suggests.
const MAX_SUGGESTED: usize = 8;

pub fn report_outside(clusters: &[ClusterState<'_>], claims: &Claims<'_>, out: &mut Document) {
    for (at, cluster) in clusters.iter().enumerate() {
        if !claims.has_pod_ranges(at) {
            continue;
        }
        let pods = cluster.pods.iter();
        let pods =
            pods.filter(|it| !matches!(it.role, PodRole::Twin { .. }) && !it.pod.spec.stand_in);
        let addresses = pods.flat_map(|listed| &out.endpoints[listed.endpoint].addresses);
        let outside = addresses.filter(|&&address| !claims.is_in_pod_range(at, address));
        // Whole ranges keep the notice the same while pods come and go.
        let ranges: Ranges = outside.map(|&address| around(address, 16, 48)).collect();
        if !ranges.is_empty() {
            let ranges = ranges.iter().take(MAX_SUGGESTED);
            let ranges: Vec<String> = ranges.map(|range| range.to_string()).collect();
            let message = format!(
                "it has pods outside its pod ranges, within {}. A new pod there has no policy \
                 until it is exported: list all its pod ranges in `pod_cidrs`",
                ranges.join(", ")
            );
            NoticeKind::OutsidePodRange.report(out, &cluster.own_origin(), message);
        }
    }
}

/// The range around `address` that has its family's prefix length.
pub fn around(address: IpAddr, ipv4_prefix: u8, ipv6_prefix: u8) -> Cidr {
    let prefix = if address.is_ipv4() {
        ipv4_prefix
    } else {
        ipv6_prefix
    };
    IpNet::new_assert(address, prefix).into()
}
