//! Cuts a region of the tree into equal cells along one axis.

use super::row::{AXES, Row, least};
use crate::key::{Key, Span};
use crate::tables::open_cells::OpenCells;

pub(super) type Region<K> = [Span<K>; AXES];

/// The rows that overlap a region, in order of precedence.
#[derive(Clone, Copy)]
pub(super) struct RowSet<'a, K> {
    pub rows: &'a [Row<K>],
    pub region: Region<K>,
    /// Whether a row matches everywhere in its box, and so hides the later rows there.
    pub is_exact: bool,
}

/// Cells of `1 << shift` keys, aligned like prefixes. The first and last extend to the ends of the
/// axis.
#[derive(Clone, Copy)]
pub(super) struct Cut<K> {
    pub origin: K,
    pub last: u32,
    pub shift: u8,
    pub axis: u8,
}

impl<K: Key> Cut<K> {
    #[inline(always)]
    pub fn axis(&self) -> usize {
        self.axis.into()
    }

    #[inline(always)]
    pub fn cell(&self, key: K) -> usize {
        least(
            key.offset(self.origin, self.shift.into()),
            self.last as usize,
        )
    }

    pub fn cells(&self) -> usize {
        self.last as usize + 1
    }

    /// The part of `whole` that is in `cell`.
    pub fn span(&self, cell: usize, whole: Span<K>) -> Span<K> {
        let start = |cell: usize| self.origin + (K::from(cell as u32) << self.shift.into());
        let first = if cell == 0 { whole.0 } else { start(cell) };
        let is_last = cell == self.last as usize;
        (
            first,
            if is_last {
                whole.1
            } else {
                start(cell + 1) - K::ONE
            },
        )
    }
}

/// A cut, and how many rows it leaves in each cell.
pub(super) struct TrialCut<K> {
    pub cut: Cut<K>,
    pub loads: Vec<u32>,
    pub total: usize,
}

impl<K> TrialCut<K> {
    /// The average number of rows in a row's cell.
    pub fn crowding(&self) -> usize {
        let squares = self.loads.iter().map(|&load| (load as usize).pow(2));
        squares.sum::<usize>() / self.total
    }

    pub fn heaviest(&self) -> usize {
        self.loads.iter().max().map_or(0, |&load| load as usize)
    }
}

pub(super) fn covers<K: Key>(outer: Span<K>, inner: Span<K>) -> bool {
    outer.0 <= inner.0 && inner.1 <= outer.1
}

impl<K: Key> RowSet<'_, K> {
    /// Other rows in the same region.
    pub fn with<'a>(&self, rows: &'a [Row<K>]) -> RowSet<'a, K> {
        RowSet {
            rows,
            region: self.region,
            is_exact: self.is_exact,
        }
    }

    /// The finest cut of `axis` found whose cells hold at most `limit` rows in total.
    pub fn try_cut(&self, axis: usize, limit: usize) -> Option<TrialCut<K>> {
        let (lowest, highest, mut shift) = self.edges(axis)?;
        loop {
            let origin = (lowest - K::ONE) >> shift << shift;
            let last = highest.offset(origin, shift);
            let mut coarser = 1;
            if last == 0 {
                return None;
            } else if last <= 2 * self.rows.len() {
                let cut = Cut {
                    origin,
                    last: last as u32,
                    shift: shift as u8,
                    axis: axis as u8,
                };
                let (mut loads, mut total, mut reached) = (vec![0; cut.cells()], 0, 0);
                self.distribute(&cut, |cell, row| {
                    loads[cell] += 1;
                    (total, reached) = (total + 1, row);
                    total <= limit
                });
                if total <= limit {
                    return Some(TrialCut { cut, loads, total });
                }
                coarser = (self.rows.len() / (reached + 1))
                    .min(last / 4)
                    .max(2)
                    .ilog2();
            }
            shift += coarser;
            if shift >= K::default().trailing_zeros() {
                return None;
            }
        }
    }

    /// The lowest and highest row boundary inside the region, and the number of low bits that are
    /// zero in every boundary.
    pub fn edges(&self, axis: usize) -> Option<(K, K, u32)> {
        let (start, end) = self.region[axis];
        let (mut lowest, mut highest, mut bits) = (end, start, K::default());
        let mut note = |edge: K| {
            (lowest, highest, bits) = (lowest.min(edge), highest.max(edge), bits | edge);
        };
        for (first, last) in self.rows.iter().map(|row| row.span(axis)) {
            if first > start {
                note(first);
            }
            if last < end {
                note(last + K::ONE);
            }
        }
        (bits != K::default()).then(|| (lowest, highest, bits.trailing_zeros()))
    }

    /// Calls `put` with each cell and each row that can be the first match in it, until `put`
    /// returns false.
    pub fn distribute(&self, cut: &Cut<K>, mut put: impl FnMut(usize, usize) -> bool) {
        let axis = cut.axis();
        let mut open = OpenCells::new(cut.cells());
        for (at, row) in self.rows.iter().enumerate() {
            let fills = |other| other == axis || covers(row.span(other), self.region[other]);
            let hides = self.is_exact && (0..AXES).all(fills);
            let span = row.span(axis);
            let (mut cell, last) = (open.first_from(cut.cell(span.0)), cut.cell(span.1));
            while cell <= last {
                if !put(cell, at) {
                    return;
                }
                if hides && covers(span, cut.span(cell, self.region[axis])) {
                    open.close(cell);
                }
                cell = open.first_from(cell + 1);
            }
        }
    }
}
