//! Visits every grid that may hold a rule for a connection, in the order of their tiers.

use picket_model::Port;

use super::tree::{Point, Tree};
use super::{Hit, Tables, TierId, ports};
use crate::Place;
use crate::key::bits;
use crate::locate::Atlas;

/// A connection as one stage sees it.
pub(super) struct Query {
    pub addresses: [u128; 2],
    pub is_v6: bool,
    /// A key on the port axis.
    pub port: u32,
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
        ends: [&Place; 2],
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
            let mut query = Query {
                addresses: [ends[0].bits, ends[1].bits],
                is_v6: ends[0].is_v6,
                port: ports::numbered(port),
            };
            if let Some(viewer) = self.stages[usize::from(tier.stage)].view {
                for (address, end) in query.addresses.iter_mut().zip(ends) {
                    if let Some(cluster) = end.cluster().filter(|&id| atlas.is_remapped(id)) {
                        *address = bits(atlas.seen_by(viewer, cluster, end.address()));
                    }
                }
            }
            // Once by number, and once for each name that the destination has for the port.
            let mut names = destination.names.iter();
            loop {
                group.search(&peer.conditions, &query, visitor);
                match names.find(|(named, _)| *named == port) {
                    Some(&(_, key)) => query.port = key,
                    None => break,
                }
            }
        }
    }
}
