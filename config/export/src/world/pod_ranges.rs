//! Reports pods whose addresses lie outside every pod range of their cluster.
//!
//! Such a pod keeps its policies. But the next pod to start beside it counts as an outside address
//! until the export hears of it, and no policy applies to an outside address.

use picket_model::{Cidr, Document};

use super::claims::Claims;
use super::cluster::{ClusterState, PodRole};
use super::nodes::reported_pod_ranges;
use super::oversize;
use super::ranges::{Ranges, around};
use crate::config::Config;
use crate::notice::NoticeKind;
use crate::objects::Inventory;

/// How many ranges the notice suggests.
const MAX_SUGGESTED: usize = 8;

/// The pod ranges that the cluster `name` reports, without those that `config` gives to another.
///
/// The export leaves out an unused range in which another cluster reports a host. This list does not,
/// so it can decide whether to refuse a cluster without giving its peers a say.
pub fn own_pod_ranges(config: &Config, name: &str, inventory: &Inventory) -> Vec<Cidr> {
    if oversize::cause(inventory, &config.limits).is_some() {
        return Vec::new();
    }
    let others = config.clusters.iter().filter(|it| it.name != name);
    let declared = others.flat_map(|it| [&it.pod_cidrs, &it.networks, &it.service_cidrs]);
    let declared: Ranges = declared.flatten().copied().collect();
    let reported = reported_pod_ranges(inventory).map(|(_, range)| range);
    reported.filter(|it| !declared.overlaps(*it)).collect()
}

pub fn report_outside(clusters: &[ClusterState<'_>], claims: &Claims<'_>, out: &mut Document) {
    for (at, cluster) in clusters.iter().enumerate() {
        if !claims.has_pod_ranges(at) && reported_pod_ranges(cluster.inventory).next().is_none() {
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
