//! Finds peerings whose Liqo objects do not name the peer by its `liqo_id`.
//!
//! A Liqo cluster id is a random UUID unless it was set at installation. If `clusters.toml` lacks
//! it, the export would ignore the peering's remaps and the consumer's policies on offloaded pods.

use std::collections::BTreeSet;

use compact_str::format_compact;
use picket_model::{Action, Document, End, Name, Selector};

use crate::config::Config;
use crate::dialects::writer::{RuleWriter, Traffic, declare, located};
use crate::notice::NoticeKind;
use crate::objects::liqo::REMOTE_CLUSTER;
use crate::objects::{Inventories, Inventory};
use crate::world::{World, liqo};

const TIER: &str = "closed";
/// How many ids a message lists.
const MAX_LISTED: usize = 8;

/// A cluster whose Liqo objects name unknown ids, and never the id of its declared peer.
struct Mismatch<'a> {
    cluster: &'a Name,
    peer: &'a Name,
    message: String,
}

/// The ids on a cluster's virtual nodes and network objects, which a tenant cannot write.
fn peer_ids(inventory: &Inventory) -> impl Iterator<Item = &str> {
    let nodes = inventory.nodes.iter().filter(|node| liqo::is_virtual(node));
    let of_nodes = nodes.filter_map(|node| node.meta.label(REMOTE_CLUSTER));
    of_nodes.chain(inventory.links.iter().map(|link| &*link.spec.peer_id))
}

fn mismatch<'a>(
    config: &Config,
    inventories: &Inventories,
    cluster: &'a Name,
    peer: &'a Name,
) -> Option<Mismatch<'a>> {
    let (own, peers) = (inventories.get(cluster)?, inventories.get(peer)?);
    let mut ids: BTreeSet<&str> = peer_ids(own).collect();
    // A tenant may be able to label its namespace. That must not close a peering without Liqo.
    if peer_ids(peers).next().is_some() {
        ids.extend(
            own.namespaces
                .iter()
                .filter_map(|it| it.meta.label(REMOTE_CLUSTER)),
        );
    }
    let peer_config = config.cluster(peer);
    let wanted = peer_config.liqo_id();
    let mut consumers = own.pods.iter().filter_map(liqo::claimed_consumer);
    if ids.is_empty() || ids.contains(wanted) || consumers.any(|id| id == wanted) {
        return None;
    }
    ids.remove("");
    for known in inventories.keys() {
        ids.remove(config.cluster(known).liqo_id());
    }
    let listed: Vec<String> = ids
        .iter()
        .take(MAX_LISTED)
        .map(|id| format!("{id:?}"))
        .collect();
    let message = format!(
        "the Liqo objects of `{cluster}` name the cluster id {}, and never `{wanted}`. In \
         clusters.toml, set the `liqo_id` of `{peer}` to its id. If an id is a third cluster's, \
         export that cluster too, with its `liqo_id`",
        listed.join(", ")
    );
    (!ids.is_empty()).then_some(Mismatch {
        cluster,
        peer,
        message,
    })
}

fn mismatches<'a>(config: &'a Config, inventories: &Inventories) -> Vec<Mismatch<'a>> {
    let peerings = config.peerings.iter();
    let pairs =
        peerings.flat_map(|it| [(&it.consumer, &it.provider), (&it.provider, &it.consumer)]);
    let pairs = pairs.collect::<BTreeSet<_>>().into_iter();
    pairs
        .filter_map(|(cluster, peer)| mismatch(config, inventories, cluster, peer))
        .collect()
}

/// Refuses a declared peering whose clusters know each other by ids that `config` lacks. A single
/// export calls this. A watching export must go on, so [`lower`](crate::lower) closes the peering.
pub fn check_peerings(config: &Config, inventories: &Inventories) -> Result<(), String> {
    let messages = mismatches(config, inventories)
        .into_iter()
        .map(|it| it.message);
    match messages.collect::<Vec<_>>().as_slice() {
        [] => Ok(()),
        messages => Err(messages.join("\n")),
    }
}

/// Cuts each such cluster off from its peer. If it uses Liqo's networking, it is also cut off from
/// outside addresses, since those may be the peer's remapped ones.
pub fn close_mismatched(world: &World<'_>, out: &mut Document) {
    for Mismatch {
        cluster,
        peer,
        message,
    } in mismatches(world.config, world.inventories)
    {
        let stage = &format_compact!("{cluster}/{peer}/liqo-id");
        let origin = &format_compact!("Peering {cluster}/{peer}");
        declare(out, stage, End::Destination, None, &[TIER]);
        let outside = Selector {
            except: world.inventories.keys().map(located).collect(),
            ..Selector::default()
        };
        let has_remaps = world
            .cluster(cluster)
            .is_some_and(|it| !it.inventory.links.is_empty());
        let (near, mut far) = (vec![located(cluster)], vec![located(peer)]);
        far.extend(has_remaps.then_some(outside));
        let writer = RuleWriter {
            stage,
            tier: TIER,
            origin,
        };
        for (from, to) in [(near.clone(), far.clone()), (far, near)] {
            writer.rule(
                out,
                "the peer's `liqo_id` is not known",
                Action::Deny,
                Traffic::all_ports(from, to),
            );
        }
        NoticeKind::UnknownLiqoId.report(out, origin, format!("the peering is closed: {message}"));
    }
}
