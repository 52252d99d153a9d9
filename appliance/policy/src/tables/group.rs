//! A group: the rules of one tier that share a subject condition, indexed by peer condition.

use std::sync::Arc;

use prefetch_index::prefetch_index;

use super::ConditionId;
use super::grid::Grid;
use super::visitor::{Query, Visitor};

#[derive(Default)]
pub(crate) struct Group {
    any_peer: Grid,
    /// The peer conditions, sorted. `grids` is parallel to it.
    peers: Box<[ConditionId]>,
    grids: Box<[Grid]>,
}

impl Group {
    /// `grids` are sorted by condition.
    pub fn new(mut grids: Vec<(ConditionId, Grid)>) -> Self {
        let any_peer = grids.pop_if(|(peer, _)| *peer == ConditionId::NONE);
        Self {
            any_peer: any_peer.map(|(_, grid)| grid).unwrap_or_default(),
            peers: grids.iter().map(|(peer, _)| *peer).collect(),
            grids: grids.into_iter().map(|(_, grid)| grid).collect(),
        }
    }

    /// Searches the grids whose conditions `peer` meets.
    #[inline(always)]
    pub(super) fn search<'a>(
        &'a self,
        peer: &Arc<[ConditionId]>,
        query: &Query,
        visitor: &mut impl Visitor<'a>,
    ) {
        self.any_peer.search(query, visitor);
        if !self.peers.is_empty() {
            // Pass a copy, so that the query is spilled to memory only on this path.
            self.search_by_peer(peer, &{ *query }, visitor);
        }
    }

    #[inline(never)]
    pub(super) fn search_again<'a>(
        &'a self,
        peer: &Arc<[ConditionId]>,
        query: &Query,
        visitor: &mut impl Visitor<'a>,
    ) {
        self.search(peer, query, visitor);
    }

    #[inline(never)]
    fn search_by_peer<'a>(
        &'a self,
        met: &[ConditionId],
        query: &Query,
        visitor: &mut impl Visitor<'a>,
    ) {
        let is_ours_shorter = self.peers.len() <= met.len();
        let (shorter, longer) = match is_ours_shorter {
            true => (&*self.peers, met),
            false => (met, &*self.peers),
        };
        for (at, condition) in shorter.iter().enumerate() {
            if let Ok(found) = longer.binary_search(condition) {
                self.grids[if is_ours_shorter { at } else { found }].search(query, visitor);
            }
        }
    }

    pub(super) fn prefetch(&self) {
        prefetch_index(&self.peers, 0);
        (0..self.grids.len().min(8))
            .step_by(2)
            .for_each(|at| prefetch_index(&self.grids, at));
    }
}
