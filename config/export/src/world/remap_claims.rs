//! Checks the remaps against the clusters' addresses, and writes those that pass.
//!
//! A remap changes which host an address names, so a remap whose range would cover another
//! cluster's real addresses is left out.

use std::net::IpAddr;

use hashbrown::{HashMap, HashSet};
use picket_model::{Cidr, Document, Kind as EndpointKind, Remap};

use super::claims::Claims;
use super::cluster::ClusterState;
use super::ranges::Ranges;
use super::remaps::{Remaps, View};
use crate::notice::NoticeKind;
use crate::objects::Kind;
use crate::objects::liqo::REMOTE_CLUSTER;

/// Drops the remaps that would hide another cluster's real addresses. If a cluster has its own pods
/// or nodes in a range that it uses for another cluster, those are dropped instead.
pub fn check(
    remaps: &mut Remaps<'_>,
    clusters: &[ClusterState<'_>],
    claims: &mut Claims<'_>,
    out: &mut Document,
) {
    remaps.views.retain(|view| {
        let (reporter, key) = view.source;
        let seen = view.mapping.seen;
        let mut others = (0..clusters.len()).filter(|&other| other != reporter);
        let victim =
            others.find(|&other| view.is_remap() && claims.has_trusted_claim_in(other, seen));
        if let Some(victim) = victim {
            let message = format!(
                "the remapping to {seen} is left out, because the cluster `{}` has addresses there",
                clusters[victim].name()
            );
            NoticeKind::AddressConflict.report(out, &clusters[reporter].origin(key), message);
        }
        victim.is_none()
    });
    for view in remaps
        .views
        .iter()
        .filter(|v| v.is_remap() && !v.is_second_hand())
    {
        claims.evict(clusters, view.viewer, view.mapping.seen, view.owner, out);
    }
}

/// Writes the remaps, and locates the external ranges.
pub fn write(
    remaps: &Remaps<'_>,
    clusters: &mut [ClusterState<'_>],
    claims: &Claims<'_>,
    out: &mut Document,
) {
    let external: Vec<_> = (0..clusters.len())
        .map(|at| external_ranges(remaps, clusters, at, claims))
        .collect();
    for (cluster, external) in clusters.iter_mut().zip(&external) {
        // A peer's report counts only if the cluster has no report of its own.
        let links = cluster.inventory.links.iter();
        let own: HashSet<&Cidr> = links.flat_map(|link| &link.spec.local_external).collect();
        let ranges = external
            .iter()
            .filter(|it| own.is_empty() || own.contains(it));
        cluster.masquerade_addresses = ranges.map(|range| range.first()).collect();
    }
    let clusters = &*clusters;
    let remap = |owner: usize, real: Cidr, viewer: usize, seen: Cidr| Remap {
        cluster: clusters[owner].name().clone(),
        real,
        seen_by: clusters[viewer].name().clone(),
        seen,
    };
    for view in remaps.views.iter().filter(|view| view.is_remap()) {
        out.remaps.push(remap(
            view.owner,
            view.mapping.real,
            view.viewer,
            view.mapping.seen,
        ));
    }
    for (at, (cluster, external)) in clusters.iter().zip(external).enumerate() {
        let is_behind: Vec<bool> = (0..clusters.len())
            .map(|owner| is_behind(remaps, clusters, owner, at))
            .collect();
        for ip in cluster.inventory.external_ips.iter() {
            let (Some(host), Some(address)) = (ip.spec.host, ip.spec.external) else {
                continue;
            };
            // A range's first address is the source of all masqueraded traffic, so it is no pod's.
            let is_usable = external
                .iter()
                .any(|r| r.contains(address) && r.first() != address);
            let Some((owner, real)) = pod_seen_by(remaps, at, host, claims, clusters.len())
                .filter(|&(owner, _)| is_usable && is_behind[owner])
            else {
                continue;
            };
            let knows_range = |view: &View<'_>| {
                let is_trusted = !view.is_second_hand() || view.is_remap();
                is_trusted && view.mapping.is_external && view.mapping.real.contains(address)
            };
            let is_viewer = |&it: &usize| it != owner && remaps.between(it, at).any(knows_range);
            for viewer in (0..clusters.len()).filter(is_viewer) {
                // The viewer's policies know the pod by its first remap, so the address from a
                // direct peering must come first.
                let is_direct = remaps.between(viewer, owner).next().is_some();
                let direct = is_direct.then(|| remaps.seen(viewer, owner, real));
                for seen in direct
                    .into_iter()
                    .chain([remaps.seen(viewer, at, address), address])
                {
                    out.remaps
                        .push(remap(owner, real.into(), viewer, seen.into()));
                }
            }
        }
        out.clusters[at].networks.extend(external);
    }
    let mut written = HashSet::new();
    out.remaps
        .retain(|r| written.insert((r.cluster.clone(), r.real, r.seen_by.clone(), r.seen)));
}

/// Fills in each cluster's `remapped_nodes`, from the endpoints of `out`.
pub fn find_remapped_nodes(remaps: &Remaps<'_>, clusters: &mut [ClusterState<'_>], out: &Document) {
    let mut nodes = HashMap::<usize, Ranges>::new();
    for view in remaps.views.iter().filter(|view| view.is_remap()) {
        let owner = clusters[view.owner].name().clone();
        let nodes = nodes.entry(view.owner).or_insert_with(|| {
            let all = out.endpoints.iter();
            let nodes = all.filter(|it| it.kind == EndpointKind::Node && it.cluster == owner);
            nodes
                .flat_map(|node| &node.addresses)
                .map(|&it| it.into())
                .collect()
        });
        let (entry, known) = (
            (owner, view.mapping),
            &mut clusters[view.viewer].remapped_nodes,
        );
        if nodes.overlaps(view.mapping.real) && !known.contains(&entry) {
            known.push(entry);
        }
    }
}

/// Whether the cluster at `owner` agrees that its pods may be reached through the one at `via`.
fn is_behind(remaps: &Remaps<'_>, clusters: &[ClusterState<'_>], owner: usize, via: usize) -> bool {
    let id = clusters[via].config.liqo_id();
    let mut namespaces = clusters[owner].namespaces.values();
    owner == via
        || remaps.between(owner, via).next().is_some()
        || namespaces.any(|labels| labels.get(REMOTE_CLUSTER).is_some_and(|it| it == id))
}

/// The external ranges of the cluster at `at`, whose addresses represent hosts outside its pod
/// range.
fn external_ranges(
    remaps: &Remaps<'_>,
    clusters: &[ClusterState<'_>],
    at: usize,
    claims: &Claims<'_>,
) -> Vec<Cidr> {
    let links = clusters[at].inventory.links.iter();
    let own = links.flat_map(|link| link.spec.local_external.iter().copied());
    let told = remaps
        .views
        .iter()
        .filter(|view| view.owner == at && view.mapping.is_external);
    let mut ranges: Vec<Cidr> = own.chain(told.map(|view| view.mapping.real)).collect();
    ranges.retain(|&range| (0..clusters.len()).all(|cluster| !claims.occupies(cluster, range)));
    ranges.sort_unstable();
    ranges.dedup();
    ranges
}

/// The cluster and real address of the pod that `viewer` knows as `seen`.
fn pod_seen_by(
    remaps: &Remaps<'_>,
    viewer: usize,
    seen: IpAddr,
    claims: &Claims<'_>,
    clusters: usize,
) -> Option<(usize, IpAddr)> {
    let views = remaps
        .views
        .iter()
        .filter(|v| v.viewer == viewer && v.mapping.seen.contains(seen));
    let remapped = views.filter_map(|v| Some((v.owner, v.mapping.real.with_host_bits(seen)?)));
    let plain = (0..clusters).filter(|&owner| remaps.seen(viewer, owner, seen) == seen);
    let mut places = [(viewer, seen)]
        .into_iter()
        .chain(remapped)
        .chain(plain.map(|at| (at, seen)));
    places.find(|&(at, real)| {
        claims
            .holder(at, real)
            .is_some_and(|key| key.kind == Kind::Pod)
    })
}
