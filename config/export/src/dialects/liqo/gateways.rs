//! Reports the ways in which Liqo 1.x's gateways hide traffic from the border.

use std::collections::BTreeSet;

use picket_model::Document;

use crate::notice::NoticeKind;
use crate::world::{World, liqo};

pub fn report(world: &World<'_>, out: &mut Document) {
    for cluster in &world.clusters {
        let pods = || cluster.pods.iter().map(|listed| listed.pod);
        let ids: BTreeSet<&str> = pods()
            .filter_map(|pod| liqo::gateway_peer(cluster, pod))
            .collect();
        let peers = ids
            .iter()
            .filter_map(|id| liqo::peer(&world.clusters, cluster, id));
        for peer in peers.map(|at| world.clusters[at].name()) {
            let message = format!(
                "its Liqo gateway encrypts its traffic with `{peer}`. A box between the gateways \
                 sees only WireGuard and can judge no pod, so a restricted mode denies that tunnel. \
                 Turn Liqo's networking off, or put the box in front of the gateway's node: see \
                 docs/liqo-placement.md"
            );
            NoticeKind::LiqoGateway.report(out, &cluster.own_origin(), message);
        }
        let has_network = !ids.is_empty() || !cluster.inventory.links.is_empty();
        if has_network
            && cluster
                .inventory
                .pods
                .iter()
                .any(|it| it.spec.sets_full_masquerade)
        {
            let message = "Liqo's `fullMasquerade` is on, so all its pods reach a peer from the \
                           first address of its external range, and no rule can tell them apart: \
                           see docs/liqo-placement.md";
            NoticeKind::LiqoGateway.report(out, &cluster.own_origin(), message);
        }
    }
}
