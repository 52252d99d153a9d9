//! A leaf of the tree: four rows, laid out so that one vector comparison tests them all.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use prefetch_index::prefetch_index;

use super::row::{AXES, Found, Point, Row};
use crate::key::{Key, LANES};

/// Rows in order of precedence. Each is a complete box of a real rule, so testing extra rows is
/// harmless, and small leaves can share a block.
#[repr(C, align(128))]
pub(super) struct Block<K> {
    first: [[K; LANES]; AXES],
    width: [[K; LANES]; AXES],
    found: [Found; LANES],
}

impl<K: Key> Block<K> {
    #[inline(always)]
    pub fn prefetch(blocks: &[Self], number: usize) {
        const LINE: usize = 64;
        for line in 0..size_of::<Self>() / LINE {
            prefetch_index(
                blocks[number].first.as_flattened(),
                line * LINE / size_of::<K>(),
            );
        }
    }

    /// The first row that contains `point`, and whose position `confirm` accepts.
    #[inline(always)]
    pub fn find(&self, point: &Point<K>, confirm: impl Fn(usize) -> bool) -> Found {
        let mut lanes = K::inside(point, &self.first, &self.width);
        for (lane, found) in self.found.iter().enumerate() {
            if lanes >> lane & 1 == 1 && !confirm(found.order()) {
                lanes ^= 1 << lane;
            }
        }
        let first = self.found[lanes.trailing_zeros() as usize % LANES];
        select_unpredictable(lanes == 0, Found::NOTHING, first)
    }
}

#[derive(Default)]
pub(super) struct Packer<K> {
    blocks: Vec<ArrayVec<Row<K>, LANES>>,
    /// The blocks that may be shared, indexed by their free room.
    open: [Vec<u32>; LANES],
}

impl<K: Key> Packer<K> {
    /// Puts up to [`LANES`] rows in the fullest block that has room, and returns its number.
    pub fn add(&mut self, rows: &[Row<K>]) -> u32 {
        let shared = self.open.iter_mut().skip(rows.len()).find_map(Vec::pop);
        let at = shared.unwrap_or_else(|| self.add_run(&rows[..1]).start);
        let block = &mut self.blocks[at as usize];
        for row in rows {
            if !block.contains(row) {
                block.push(*row);
            }
        }
        if !block.is_full() {
            self.open[block.remaining_capacity()].push(at);
        }
        at
    }

    /// Puts rows in new blocks, in order.
    pub fn add_run(&mut self, rows: &[Row<K>]) -> std::ops::Range<u32> {
        let start = self.blocks.len() as u32;
        let block = |rows: &[Row<K>]| rows.iter().copied().collect();
        self.blocks.extend(rows.chunks(LANES).map(block));
        start..self.blocks.len() as u32
    }

    pub fn finish(self) -> Box<[Block<K>]> {
        let block = |mut rows: ArrayVec<Row<K>, LANES>| {
            rows.sort_unstable_by_key(|row| row.found);
            let rows: [_; LANES] = std::array::from_fn(|lane| rows[lane.min(rows.len() - 1)]);
            Block {
                first: std::array::from_fn(|axis| rows.map(|row| row.first[axis])),
                width: std::array::from_fn(|axis| rows.map(|row| row.width[axis])),
                found: rows.map(|row| row.found),
            }
        };
        self.blocks.into_iter().map(block).collect()
    }
}
