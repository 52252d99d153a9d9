//! A group: the rules of one tier that apply to a subject, indexed by what they require of the peer.

use std::sync::Arc;

use prefetch_index::prefetch_index;

use super::ConditionId;
use super::bit_table::BitTable;
use super::bits::Bits;
use super::grid::Grid;
use super::visitor::{Query, Visitor};

/// What a class matches when it is the peer.
#[derive(Clone)]
pub(crate) struct Peer {
    /// The conditions that it meets, sorted, except those that only bit tables use.
    pub conditions: Arc<[ConditionId]>,
    /// Its rows in the bit tables, sorted by table. Few policies have any, so this is one word.
    pub rows: Option<Arc<Vec<PeerRows>>>,
}

#[derive(Clone)]
pub(crate) struct PeerRows {
    pub table: u32,
    pub stage: u16,
    pub rows: Arc<Bits>,
}

/// What a group does, regardless of which rules do it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Content {
    /// A keyed hash of each rule's action, peer, ranges and ports, in order.
    pub hash: u64,
    /// Whether all its rules allow. The order among such groups cannot change a decision.
    pub only_allows: bool,
}

/// The fields that a lookup reads come first.
#[repr(C)]
pub(crate) struct Group {
    any_peer: Grid,
    by_peer: ByPeer,
    /// `None` for the rows of a bit table.
    pub content: Option<Content>,
}

enum ByPeer {
    Nothing,
    /// The peer conditions, sorted, and the grid of each.
    Grids(Box<[ConditionId]>, Box<[Grid]>),
    /// A bit table, and the subject's rows in it.
    Rows(Arc<BitTable>, Arc<Bits>),
}

impl Group {
    /// The rules that share one subject condition. `grids` are sorted by peer condition.
    pub fn new(mut grids: Vec<(ConditionId, Grid)>, content: Content) -> Self {
        let any_peer = grids.pop_if(|(peer, _)| *peer == ConditionId::NONE);
        let (peers, grids): (Vec<_>, Vec<_>) = grids.into_iter().unzip();
        Self {
            any_peer: any_peer.map(|(_, grid)| grid).unwrap_or_default(),
            by_peer: match peers.is_empty() {
                true => ByPeer::Nothing,
                false => ByPeer::Grids(peers.into(), grids.into()),
            },
            content: Some(content),
        }
    }

    /// The rows of `table` whose subject condition a class meets.
    pub fn of_rows(table: Arc<BitTable>, rows: Arc<Bits>) -> Self {
        Self {
            any_peer: Grid::default(),
            by_peer: ByPeer::Rows(table, rows),
            content: None,
        }
    }

    /// The most blocks that one search may have to scan in order.
    pub fn longest_scan(&self) -> usize {
        let grids = match &self.by_peer {
            ByPeer::Grids(_, grids) => &grids[..],
            ByPeer::Nothing | ByPeer::Rows(..) => &[],
        };
        grids
            .iter()
            .chain([&self.any_peer])
            .map(Grid::longest_scan)
            .sum()
    }

    /// Searches the rules whose peer conditions `peer` meets.
    #[inline(always)]
    pub(super) fn search<'a>(&'a self, peer: &Peer, query: &Query, visitor: &mut impl Visitor<'a>) {
        self.any_peer.search(query, visitor);
        if !matches!(self.by_peer, ByPeer::Nothing) {
            // Pass a copy, so that the query is spilled to memory only on this path.
            self.search_by_peer::<false>(peer, &{ *query }, visitor);
        }
    }

    #[inline(never)]
    pub(super) fn search_again<'a>(
        &'a self,
        peer: &Peer,
        query: &Query,
        visitor: &mut impl Visitor<'a>,
    ) {
        self.search(peer, query, visitor);
    }

    /// With `PODS_ONLY`, searches only the rules that require the peer to be a pod.
    #[inline(never)]
    pub(super) fn search_by_peer<'a, const PODS_ONLY: bool>(
        &'a self,
        peer: &Peer,
        query: &Query,
        visitor: &mut impl Visitor<'a>,
    ) {
        let (ours, grids) = match &self.by_peer {
            ByPeer::Grids(peers, grids) => (&**peers, grids),
            ByPeer::Rows(table, rows) => {
                return search_rows(table, rows, peer, query, PODS_ONLY, visitor);
            }
            ByPeer::Nothing => return,
        };
        let met = &*peer.conditions;
        let is_ours_shorter = ours.len() <= met.len();
        let (shorter, longer) = if is_ours_shorter {
            (ours, met)
        } else {
            (met, ours)
        };
        visitor.count(|| shorter.len());
        for (at, condition) in shorter.iter().enumerate() {
            if (!PODS_ONLY || condition.needs_pod())
                && let Ok(found) = longer.binary_search(condition)
            {
                grids[if is_ours_shorter { at } else { found }].search(query, visitor);
            }
        }
    }

    pub(super) fn prefetch(&self) {
        if let ByPeer::Grids(peers, grids) = &self.by_peer {
            prefetch_index(peers, 0);
            (0..grids.len().min(8))
                .step_by(2)
                .for_each(|at| prefetch_index(grids, at));
        }
    }
}

#[inline(never)]
fn search_rows<'a>(
    table: &BitTable,
    subject: &Bits,
    peer: &Peer,
    query: &Query,
    pods_only: bool,
    visitor: &mut impl Visitor<'a>,
) {
    let all = peer.rows.as_deref().map_or(&[][..], Vec::as_slice);
    if let Ok(at) = all.binary_search_by_key(&table.id, |it| it.table) {
        let (rows, mut chunks) = ([subject, &all[at].rows], 0);
        let takes = |hit| visitor.takes(hit);
        let hit = table.find(rows, query, pods_only, takes, || chunks += 1);
        visitor.count(|| chunks);
        if table.has_ranges() {
            visitor.reads_addresses();
        }
        visitor.hit(hit);
    }
}
