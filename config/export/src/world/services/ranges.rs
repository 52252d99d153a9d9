//! Decides the Service ranges of each cluster.

use picket_model::{Cidr, Document};

use crate::world::claims::{Claims, conflict};
use crate::world::cluster::ClusterState;
use crate::world::ranges::Ranges;

/// The declared `service_cidrs` of the cluster at `at`. In a family that has none, its ServiceCIDR
/// objects count instead, unless they overlap another cluster's addresses.
pub fn service_ranges(
    clusters: &[ClusterState<'_>],
    at: usize,
    claims: &Claims<'_>,
    out: &mut Document,
) -> Ranges {
    let cluster = &clusters[at];
    let declared: Ranges = cluster.config.service_cidrs.iter().copied().collect();
    let mut ranges: Vec<Cidr> = declared.iter().collect();
    for object in cluster.inventory.service_cidrs.iter() {
        let reported = object.spec.cidrs.iter();
        for &range in reported.filter(|range| !declared.has_family_of(range.first())) {
            match claims.other_owner_in(at, range) {
                Some(owner) => {
                    let origin = cluster.origin(&object.key);
                    conflict(out, &origin, range, clusters[owner].name());
                }
                None => ranges.push(range),
            }
        }
    }
    ranges.into_iter().collect()
}
