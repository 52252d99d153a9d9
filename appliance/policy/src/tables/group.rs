//! The rules of one tier that share a subject condition, by their peer's condition.

use super::Hit;
use super::grid::{Addresses, Grid};

/// Names a distinct condition: a selector without its ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConditionId(pub u32);

impl ConditionId {
    /// Everyone meets it, so no class lists it.
    pub const NONE: Self = Self(u32::MAX);
}

#[derive(Default)]
pub(crate) struct Group {
    any_peer: Grid,
    /// Sorted, with the grid of each beside it.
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

    /// The first rule for a peer that meets the sorted conditions `met`.
    #[inline(always)]
    pub fn find(
        &self,
        met: &[ConditionId],
        addresses: &Addresses,
        port: u32,
        ranks: &[u32],
    ) -> Hit {
        let hit = self.any_peer.find(addresses, port, ranks);
        if self.peers.is_empty() {
            return hit;
        }
        hit.earlier(self.find_by_peer(met, addresses, port, ranks), ranks)
    }

    fn find_by_peer(
        &self,
        met: &[ConditionId],
        addresses: &Addresses,
        port: u32,
        ranks: &[u32],
    ) -> Hit {
        let is_ours_shorter = self.peers.len() <= met.len();
        let (shorter, longer) = match is_ours_shorter {
            true => (&*self.peers, met),
            false => (met, &*self.peers),
        };
        let mut hit = Hit::NONE;
        for (at, condition) in shorter.iter().enumerate() {
            if let Ok(found) = longer.binary_search(condition) {
                let grid = &self.grids[if is_ours_shorter { at } else { found }];
                hit = hit.earlier(grid.find(addresses, port, ranks), ranks);
            }
        }
        hit
    }
}
