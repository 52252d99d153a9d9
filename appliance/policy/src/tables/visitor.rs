//! The input of a walk through the tables, and the receiver of its results.

use super::tree::{Point, Tree};
use super::{Hit, TierId};
use crate::key::bits;
use crate::locate::RangeIndex;
use crate::{ClusterId, Location};

/// The addresses and port to look up.
#[derive(Clone, Copy)]
pub(super) struct Query<'q> {
    pub ends: [&'q Location; 2],
    /// A key on the port axis.
    pub port: u32,
    /// The cluster whose view of the addresses applies, if the policy has any remap.
    pub view: Option<(&'q RangeIndex, ClusterId)>,
}

impl Query<'_> {
    #[inline(always)]
    pub fn is_v6(&self) -> bool {
        self.ends[0].is_v6
    }

    /// The source and destination as the stage sees them. Most groups never need them.
    #[inline(always)]
    pub fn addresses(&self) -> [u128; 2] {
        let [from, to] = self.ends;
        match self.view {
            None => [from.bits, to.bits],
            Some((ranges, viewer)) => [seen(ranges, viewer, from), seen(ranges, viewer, to)],
        }
    }
}

#[inline(never)]
fn seen(ranges: &RangeIndex, viewer: ClusterId, location: &Location) -> u128 {
    let seen = |cluster| bits(ranges.seen_by(viewer, cluster, location.address()));
    location.cluster().map_or(location.bits, seen)
}

/// Receives the candidate rules of each tier. Trees are passed unsearched, so that a batch can
/// search many at once.
pub(super) trait Visitor<'a> {
    /// Announces that the next candidates belong to `tier`. Returns false if they can be skipped.
    fn enter(&mut self, tier: TierId) -> bool;
    fn hit(&mut self, hit: Hit);
    fn tree_v4(&mut self, tree: &'a Tree<u32>, point: Point<u32>);
    fn tree_v6(&mut self, tree: &'a Tree<u128>, point: Point<u128>);

    /// Announces that the candidates depend on the addresses, and not only on the classes.
    #[inline(always)]
    fn reads_addresses(&mut self) {}

    /// Whether a matching row of a bit table counts. If not, the search goes on to the next row.
    #[inline(always)]
    fn takes(&self, _hit: Hit) -> bool {
        true
    }

    /// Reports steps of work, for a visitor that measures the cost of a lookup.
    #[inline(always)]
    fn count(&mut self, _steps: impl FnOnce() -> usize) {}
}
