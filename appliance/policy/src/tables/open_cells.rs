//! Tracks the cells that no earlier rule has filled, so that placing overlapping rules costs no
//! more than placing disjoint ones.

/// A union-find array: an open cell points to itself, and a closed cell to a later one.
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
