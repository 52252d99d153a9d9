//! Visits every grid that may hold a rule for a connection, in the order of their tiers.

use picket_model::Port;

use super::tree::{Point, Tree};
use super::{Hit, Tables, TierId, ports};
use crate::key::bits;
use crate::locate::Atlas;
use crate::{ClusterId, Location};

/// What a group is asked.
#[derive(Clone, Copy)]
pub(super) struct Query<'q> {
    ends: [&'q Location; 2],
    /// A key on the port axis.
    pub port: u32,
    /// Who is looking, if that may change an address.
    view: Option<(&'q Atlas, ClusterId)>,
}

impl Query<'_> {
    #[inline(always)]
    pub fn is_v6(&self) -> bool {
        self.ends[0].is_v6
    }

    /// The source and the destination, as the stage sees them. Most groups never ask.
    #[inline(always)]
    pub fn addresses(&self) -> [u128; 2] {
        let [from, to] = self.ends;
        match self.view {
            None => [from.bits, to.bits],
            Some((atlas, viewer)) => [seen(atlas, viewer, from), seen(atlas, viewer, to)],
        }
    }
}

#[inline(never)]
fn seen(atlas: &Atlas, viewer: ClusterId, place: &Location) -> u128 {
    let seen = |cluster| bits(atlas.seen_by(viewer, cluster, place.address()));
    place.cluster().map_or(place.bits, seen)
}

/// Takes the candidates for each tier. A tree is handed over unsearched, so that a batch can
/// search many at once.
pub(super) trait Visitor<'a> {
    /// Says that the next candidates are of `tier`. False if they cannot matter.
    fn enter(&mut self, tier: TierId) -> bool;
    fn hit(&mut self, hit: Hit);
    fn tree_v4(&mut self, tree: &'a Tree<u32>, point: Point<u32>);
    fn tree_v6(&mut self, tree: &'a Tree<u128>, point: Point<u128>);
}

impl Tables {
    #[inline(always)]
    pub(super) fn walk<'a>(
        &'a self,
        atlas: &Atlas,
        ends: [&Location; 2],
        port: Port,
        visitor: &mut impl Visitor<'a>,
    ) {
        let (source, destination) = (self.class(ends[0]), self.class(ends[1]));
        let (mut outgoing, mut incoming) = (&*source.groups[0], &*destination.groups[1]);
        loop {
            let ((tier, group), peer) = match (outgoing, incoming) {
                ([], []) => return,
                ([next, rest @ ..], others) if others.first().is_none_or(|o| next.0 < o.0) => {
                    outgoing = rest;
                    (next, destination)
                }
                (_, others) => {
                    incoming = &others[1..];
                    (&others[0], source)
                }
            };
            if !visitor.enter(*tier) {
                continue;
            }
            let stage = || self.stages[usize::from(tier.stage)];
            let query = |port| Query {
                ends,
                port,
                view: (atlas.has_remaps.then(stage)).and_then(|stage| Some((atlas, stage.view?))),
            };
            // Once by number, and once for each name that the destination has for the port.
            group.search(peer, &query(ports::numbered(port)), visitor);
            for &(_, name) in destination.names.iter().filter(|(named, _)| *named == port) {
                group.search_again(peer, &query(name), visitor);
            }
        }
    }
}
