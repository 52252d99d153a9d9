//! A set of rows of a bit table.
//!
//! The sets of one table mostly differ from each other in a few rows, so they share their unchanged
//! chunks.

use std::sync::Arc;

/// One cache line of rows.
pub(crate) type Chunk = [u64; 8];

pub(crate) const CHUNK_ROWS: usize = 512;

/// The most rows in one table: one word says which of its chunks have any row.
pub(crate) const MAX_ROWS: usize = 64 * CHUNK_ROWS;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Bits {
    occupied: u64,
    chunks: Box<[Option<Arc<Chunk>>]>,
}

/// The index of the chunk that holds `row`, and that chunk with only `row` set.
pub(crate) fn single(row: usize) -> (usize, Chunk) {
    let mut chunk = Chunk::default();
    chunk[row % CHUNK_ROWS / 64] = 1 << (row % 64);
    (row / CHUNK_ROWS, chunk)
}

pub(crate) fn toggle(chunk: &mut Chunk, rows: &Chunk) {
    chunk
        .iter_mut()
        .zip(rows)
        .for_each(|(word, rows)| *word ^= rows);
}

impl Bits {
    /// The empty set, for a table of `rows`.
    pub fn new(rows: usize) -> Self {
        Self {
            occupied: 0,
            chunks: vec![None; rows.div_ceil(CHUNK_ROWS)].into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    /// Adds each of `rows` that chunk `at` lacks, and removes each that it has. Returns whether that
    /// took a new chunk.
    pub fn toggle(&mut self, at: usize, rows: &Chunk) -> bool {
        let slot = &mut self.chunks[at];
        let is_new = slot.as_mut().and_then(Arc::get_mut).is_none();
        toggle(Arc::make_mut(slot.get_or_insert_default()), rows);
        slot.take_if(|chunk| **chunk == Chunk::default());
        self.occupied = self.occupied & !(1 << at) | u64::from(slot.is_some()) << at;
        is_new
    }

    pub fn toggle_row(&mut self, row: usize) {
        let (at, chunk) = single(row);
        self.toggle(at, &chunk);
    }

    /// The first row that is in all of `sets`, and that `takes`. `on_chunk` is called for each chunk
    /// that is read.
    pub fn first_in_all(
        sets: &[&Self],
        takes: impl Fn(usize) -> bool,
        mut on_chunk: impl FnMut(),
    ) -> Option<usize> {
        let mut shared = sets
            .iter()
            .fold(u64::MAX, |shared, set| shared & set.occupied);
        while shared != 0 {
            on_chunk();
            let at = shared.trailing_zeros() as usize;
            let mut rows = [u64::MAX; 8];
            for chunk in sets.iter().filter_map(|set| set.chunks[at].as_deref()) {
                rows.iter_mut()
                    .zip(chunk)
                    .for_each(|(rows, word)| *rows &= word);
            }
            while let Some(word) = rows.iter().position(|&word| word != 0) {
                let row = at * CHUNK_ROWS + word * 64 + rows[word].trailing_zeros() as usize;
                if takes(row) {
                    return Some(row);
                }
                rows[word] &= rows[word] - 1;
            }
            shared &= shared - 1;
        }
        None
    }
}
