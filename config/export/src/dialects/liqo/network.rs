//! How each cluster sees the others' addresses.
//!
//! A remap changes whom an address names, so it is a claim like any other: one whose range would
//! cover another cluster's real addresses is left out. It also changes which of the viewer's rules
//! match, so a cluster may not rename itself, or a third, in another's eyes.

use std::net::IpAddr;

use picket_model::{Cidr, Document, Remap};

use super::REMOTE_CLUSTER;
use super::objects::Mapping;
use crate::world::{Claims, Site};
use crate::{Config, Key, Kind, NoticeKind};

/// How the cluster at `viewer` sees a range of the cluster at `owner`.
struct View<'a> {
    viewer: usize,
    owner: usize,
    mapping: Mapping,
    /// The object that says so, and the position of its cluster.
    source: (usize, &'a Key),
}

impl View<'_> {
    fn is_remap(&self) -> bool {
        self.mapping.real != self.mapping.seen
    }

    fn is_hearsay(&self) -> bool {
        self.source.0 != self.viewer
    }
}

pub struct Network<'a>(Vec<View<'a>>);

impl<'a> Network<'a> {
    pub fn read(sites: &[Site<'a>]) -> Self {
        let (mut views, mut hearsay) = (Vec::new(), Vec::new());
        for (at, site) in sites.iter().enumerate() {
            for link in site.inventory.links.iter() {
                let Some(peer) = super::peer(sites, site, &link.spec.peer_id) else {
                    continue;
                };
                let source = (at, &link.key);
                let view = |viewer, owner| {
                    move |&mapping| View {
                        viewer,
                        owner,
                        mapping,
                        source,
                    }
                };
                views.extend(link.spec.remote.iter().map(view(at, peer)));
                hearsay.extend(link.spec.local.iter().map(view(peer, at)));
            }
        }
        // A cluster's own word on what it sees goes before its peer's.
        hearsay.retain(|h| {
            !views
                .iter()
                .any(|v| (v.viewer, v.owner) == (h.viewer, h.owner))
        });
        views.append(&mut hearsay);
        Self(views)
    }

    fn between(&self, viewer: usize, owner: usize) -> impl Iterator<Item = &View<'a>> {
        self.0
            .iter()
            .filter(move |view| (view.viewer, view.owner) == (viewer, owner))
    }

    /// The real ranges of `owner` that `viewer` itself says it has remapped.
    pub fn remapped_by(&self, viewer: usize, owner: usize) -> impl Iterator<Item = Cidr> {
        self.between(viewer, owner)
            .filter(|view| view.is_remap() && !view.is_hearsay())
            .map(|view| view.mapping.real)
    }

    /// What `viewer` calls the address `real` of `owner`.
    pub fn seen(&self, viewer: usize, owner: usize, real: IpAddr) -> IpAddr {
        let view = self
            .between(viewer, owner)
            .find(|view| view.mapping.real.contains(real));
        view.and_then(|view| view.mapping.seen.with_host_bits(real))
            .unwrap_or(real)
    }

    /// Leaves out what a cluster says of how another sees it, unless their peering is declared. A
    /// remap also needs their declared pod ranges to overlap, so that there must be one.
    pub fn weigh_hearsay(&mut self, config: &Config, sites: &[Site<'_>], out: &mut Document) {
        self.0.retain(|view| {
            let [ours, theirs] = [view.viewer, view.owner].map(|at| &sites[at].config);
            let (viewer, owner) = (&ours.name, &theirs.name);
            let clashes = |a: &Cidr| {
                theirs
                    .pod_cidrs
                    .iter()
                    .any(|b| a.covers(*b) || b.covers(*a))
            };
            let is_kept = !view.is_hearsay()
                || config.between(viewer, owner).next().is_some()
                    && (!view.is_remap() || ours.pod_cidrs.iter().any(clashes));
            if view.is_hearsay() && view.is_remap() {
                let Mapping { real, seen, .. } = view.mapping;
                let fate = if is_kept {
                    "taken on trust"
                } else {
                    "left out"
                };
                let message = format!(
                    "only `{owner}` says that `{viewer}` sees {real} as {seen}, which is {fate}: \
                     export `{viewer}`'s TunnelEndpoint too"
                );
                let origin = sites[view.owner].origin(view.source.1);
                NoticeKind::Unresolved.report(out, &origin, message);
            }
            is_kept
        });
    }

    /// Leaves out the remaps that would hide real addresses. A cluster's own pods and nodes yield
    /// to the ranges in which it says it sees another.
    pub fn settle(&mut self, sites: &[Site<'_>], claims: &mut Claims<'_>, out: &mut Document) {
        self.0.retain(|view| {
            let (reporter, key) = view.source;
            let seen = view.mapping.seen;
            let mut others = (0..sites.len()).filter(|&other| other != reporter);
            let victim = others.find(|&other| view.is_remap() && claims.is_settled_in(other, seen));
            if let Some(victim) = victim {
                let message = format!(
                    "the remapping to {seen} is left out, as the cluster `{}` has addresses there",
                    sites[victim].name()
                );
                NoticeKind::AddressConflict.report(out, &sites[reporter].origin(key), message);
            }
            victim.is_none()
        });
        for view in self.0.iter().filter(|v| v.is_remap() && !v.is_hearsay()) {
            claims.evict(sites, view.viewer, view.mapping.seen, view.owner, out);
        }
    }

    /// Writes the remaps, and locates the external ranges.
    pub fn write(&self, sites: &[Site<'_>], claims: &Claims<'_>, out: &mut Document) {
        let remap = |owner: usize, real: Cidr, viewer: usize, seen: Cidr| Remap {
            cluster: sites[owner].name().clone(),
            real,
            seen_by: sites[viewer].name().clone(),
            seen,
        };
        for view in self.0.iter().filter(|view| view.is_remap()) {
            out.remaps.push(remap(
                view.owner,
                view.mapping.real,
                view.viewer,
                view.mapping.seen,
            ));
        }
        for (at, site) in sites.iter().enumerate() {
            let external = self.external_ranges(sites, at, claims);
            for ip in site.inventory.external_ips.iter() {
                let (Some(host), Some(address)) = (ip.spec.host, ip.spec.external) else {
                    continue;
                };
                // A range's first address stands for every unknown source.
                let is_usable = external
                    .iter()
                    .any(|r| r.contains(address) && r.first() != address);
                let Some((owner, real)) = self
                    .pod_seen_by(at, host, claims, sites.len())
                    .filter(|&(owner, _)| is_usable && self.is_behind(sites, owner, at))
                else {
                    continue;
                };
                let knows_range = |view: &View<'_>| {
                    let is_settled = !view.is_hearsay() || view.is_remap();
                    is_settled && view.mapping.is_external && view.mapping.real.contains(address)
                };
                let is_viewer = |&it: &usize| it != owner && self.between(it, at).any(knows_range);
                for viewer in (0..sites.len()).filter(is_viewer) {
                    // The first remap is how the viewer's policies name the pod, and a direct
                    // peering's name for it must stay.
                    let is_direct = self.between(viewer, owner).next().is_some();
                    let direct = is_direct.then(|| self.seen(viewer, owner, real));
                    for seen in direct
                        .into_iter()
                        .chain([self.seen(viewer, at, address), address])
                    {
                        out.remaps
                            .push(remap(owner, real.into(), viewer, seen.into()));
                    }
                }
            }
            out.clusters[at].networks.extend(external);
        }
        let mut written = hashbrown::HashSet::new();
        out.remaps
            .retain(|r| written.insert((r.cluster.clone(), r.real, r.seen_by.clone(), r.seen)));
    }

    /// Whether the cluster at `owner` agrees that its pods may be reached through the one at `via`.
    fn is_behind(&self, sites: &[Site<'_>], owner: usize, via: usize) -> bool {
        let id = sites[via].config.liqo_id();
        let mut namespaces = sites[owner].namespaces.values();
        owner == via
            || self.between(owner, via).next().is_some()
            || namespaces.any(|labels| labels.get(REMOTE_CLUSTER).is_some_and(|it| it == id))
    }

    /// The ranges from which the cluster at `at` lends addresses to hosts behind it.
    fn external_ranges(&self, sites: &[Site<'_>], at: usize, claims: &Claims<'_>) -> Vec<Cidr> {
        let links = sites[at].inventory.links.iter();
        let own = links.flat_map(|link| link.spec.local_external.iter().copied());
        let told = self
            .0
            .iter()
            .filter(|view| view.owner == at && view.mapping.is_external);
        let mut ranges: Vec<Cidr> = own.chain(told.map(|view| view.mapping.real)).collect();
        ranges.retain(|&range| (0..sites.len()).all(|site| !claims.occupies(site, range)));
        ranges.sort_unstable();
        ranges.dedup();
        ranges
    }

    /// The cluster and real address of the pod that `viewer` knows as `seen`.
    fn pod_seen_by(
        &self,
        viewer: usize,
        seen: IpAddr,
        claims: &Claims<'_>,
        sites: usize,
    ) -> Option<(usize, IpAddr)> {
        let views = self
            .0
            .iter()
            .filter(|v| v.viewer == viewer && v.mapping.seen.contains(seen));
        let remapped = views.filter_map(|v| Some((v.owner, v.mapping.real.with_host_bits(seen)?)));
        let plain = (0..sites).filter(|&owner| self.seen(viewer, owner, seen) == seen);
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
}
