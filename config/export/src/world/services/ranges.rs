//! Decides the Service ranges of each cluster.

use picket_model::{Cidr, Document};

use crate::objects::Key;
use crate::world::claims::{Claims, conflict};
use crate::world::cluster::ClusterState;
use crate::world::ranges::Ranges;

/// The ranges of the cluster's ServiceCIDR objects, in each family without declared `service_cidrs`.
pub fn reported_ranges<'a>(cluster: &ClusterState<'a>) -> impl Iterator<Item = (&'a Key, Cidr)> {
    let declared: Ranges = cluster.config.service_cidrs.iter().copied().collect();
    let objects = cluster.inventory.service_cidrs.iter();
    let all = objects.flat_map(|it| it.spec.cidrs.iter().map(move |&range| (&it.key, range)));
    all.filter(move |(_, range)| !declared.has_family_of(range.first()))
}

/// The declared `service_cidrs` of the cluster at `at`, and those of its reported ranges that do not
/// overlap another cluster's addresses.
pub fn service_ranges(
    clusters: &[ClusterState<'_>],
    at: usize,
    claims: &Claims<'_>,
    out: &mut Document,
) -> Ranges {
    let cluster = &clusters[at];
    let mut ranges = cluster.config.service_cidrs.clone();
    for (key, range) in reported_ranges(cluster) {
        match claims.other_owner_in(at, range) {
            Some(owner) => conflict(out, &cluster.origin(key), range, clusters[owner].name()),
            None => ranges.push(range),
        }
    }
    ranges.into_iter().collect()
}
