//! How each cluster sees the others' addresses, as Liqo's objects report it.

use std::net::IpAddr;

use picket_model::{Cidr, Document};

use super::cluster::ClusterState;
use super::liqo;
use crate::config::Config;
use crate::notice::NoticeKind;
use crate::objects::Key;
use crate::objects::liqo::Mapping;

/// The addresses that the cluster at `viewer` uses for a range of the cluster at `owner`.
pub struct View<'a> {
    pub viewer: usize,
    pub owner: usize,
    pub mapping: Mapping,
    /// The position of the cluster that reports this, and the object in which it does.
    pub source: (usize, &'a Key),
}

impl View<'_> {
    pub fn is_remap(&self) -> bool {
        self.mapping.real != self.mapping.seen
    }

    pub fn is_second_hand(&self) -> bool {
        self.source.0 != self.viewer
    }
}

pub struct Remaps<'a> {
    pub views: Vec<View<'a>>,
}

impl<'a> Remaps<'a> {
    pub fn read(clusters: &[ClusterState<'a>]) -> Self {
        let (mut views, mut second_hand) = (Vec::new(), Vec::new());
        for (at, cluster) in clusters.iter().enumerate() {
            for link in cluster.inventory.links.iter() {
                let Some(peer) = liqo::peer(clusters, cluster, &link.spec.peer_id) else {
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
                second_hand.extend(link.spec.local.iter().map(view(peer, at)));
            }
        }
        // What a cluster reports of its own view replaces what its peer reports of it.
        second_hand.retain(|h| {
            !views
                .iter()
                .any(|v| (v.viewer, v.owner) == (h.viewer, h.owner))
        });
        views.append(&mut second_hand);
        Self { views }
    }

    pub fn between(&self, viewer: usize, owner: usize) -> impl Iterator<Item = &View<'a>> {
        self.views
            .iter()
            .filter(move |view| (view.viewer, view.owner) == (viewer, owner))
    }

    /// The real ranges of `owner` that `viewer` itself says it has remapped.
    pub fn remapped_by(&self, viewer: usize, owner: usize) -> impl Iterator<Item = Cidr> {
        self.between(viewer, owner)
            .filter(|view| view.is_remap() && !view.is_second_hand())
            .map(|view| view.mapping.real)
    }

    /// The address that `viewer` uses for the address `real` of `owner`.
    pub fn seen(&self, viewer: usize, owner: usize, real: IpAddr) -> IpAddr {
        let view = self
            .between(viewer, owner)
            .find(|view| view.mapping.real.contains(real));
        view.and_then(|view| view.mapping.seen.with_host_bits(real))
            .unwrap_or(real)
    }

    /// Drops what a cluster reports of another's view of it, unless their peering is declared. A
    /// remap changes which of the viewer's rules match, so it is also dropped unless their declared
    /// pod ranges overlap, which proves that there must be one.
    pub fn check_second_hand(
        &mut self,
        config: &Config,
        clusters: &[ClusterState<'_>],
        out: &mut Document,
    ) {
        self.views.retain(|view| {
            let [ours, theirs] = [view.viewer, view.owner].map(|at| &clusters[at].config);
            let (viewer, owner) = (&ours.name, &theirs.name);
            let overlaps = |a: &Cidr| {
                theirs
                    .pod_cidrs
                    .iter()
                    .any(|b| a.covers(*b) || b.covers(*a))
            };
            let is_kept = !view.is_second_hand()
                || config.between(viewer, owner).next().is_some()
                    && (!view.is_remap() || ours.pod_cidrs.iter().any(overlaps));
            if view.is_second_hand() && view.is_remap() {
                let Mapping { real, seen, .. } = view.mapping;
                let result = if is_kept { "accepted" } else { "left out" };
                let message = format!(
                    "only `{owner}` says that `{viewer}` sees {real} as {seen}, which is {result}: \
                     export `{viewer}`'s TunnelEndpoint too"
                );
                let origin = clusters[view.owner].origin(view.source.1);
                NoticeKind::Unresolved.report(out, &origin, message);
            }
            is_kept
        });
    }
}
