//! Bounds the work of one decision. A worker serves every cluster, and a cluster chooses both its
//! patterns and its requests.

use std::cell::Cell;

/// The steps that one decision may spend on conditions, before those that its request adds. A step
/// is one pattern or header looked at, or one state of an automaton visited.
pub const MAX_REQUEST_STEPS: usize = 32_768;
/// The steps that each byte of the request adds.
pub const STEPS_PER_BYTE: usize = 16;

/// The steps that are left. At zero, every result is meaningless and the decision must deny.
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    pub fn for_bytes(bytes: usize) -> Self {
        Self(Cell::new(MAX_REQUEST_STEPS + STEPS_PER_BYTE * bytes))
    }

    /// Returns whether any is left.
    #[inline]
    pub fn spend(&self, steps: usize) -> bool {
        self.0.set(self.0.get().saturating_sub(steps));
        !self.is_spent()
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0.get() == 0
    }
}
