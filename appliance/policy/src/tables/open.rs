//! Skips the cells that an earlier rule has taken, so that overlapping rules cost no more to place
//! than disjoint ones.

/// For each cell, itself while it is open, or else a later cell.
pub(super) struct OpenCells(Vec<u32>);

impl OpenCells {
    pub fn new(count: usize) -> Self {
        Self((0..=count as u32).collect())
    }

    /// The first open cell from `cell` on, or the number of cells.
    pub fn first_from(&mut self, mut cell: usize) -> usize {
        while self.0[cell] as usize != cell {
            self.0[cell] = self.0[self.0[cell] as usize];
            cell = self.0[cell] as usize;
        }
        cell
    }

    pub fn close(&mut self, cell: usize) {
        self.0[cell] = cell as u32 + 1;
    }
}
