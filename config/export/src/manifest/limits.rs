//! The limits on a cluster's manifests. `docs/export.md` lists them.

use std::cell::Cell;
use std::io::{self, Read};

/// A dump of 150,000 pods with their managed fields is about 3 GiB.
pub const MAX_FILE_BYTES: u64 = 4 << 30;
pub const MAX_OBJECTS: usize = 2_000_000;
pub const MAX_DEPTH: usize = 127;
/// The memory that one object's tree may take. An API server stores at most 1.5 MiB of text.
pub const MAX_OBJECT_BYTES: usize = 64 << 20;
/// The YAML nodes that aliases may expand to in one document, however large it is.
pub const MAX_ALIAS_NODES: usize = 10_000_000;

/// With aliases expanded, a cluster's input may be this many times its size, plus the allowance.
const EXPANSION_FACTOR: u64 = 8;
const EXPANSION_ALLOWANCE: u64 = 8 << 20;
/// What each value adds to the expanded size, besides its text.
pub const VALUE_BYTES: u64 = 8;

pub fn too_many_objects() -> String {
    format!("more than {MAX_OBJECTS} objects in one cluster, the limit")
}

/// The largest size that `input_bytes` of YAML may expand to.
pub fn max_expanded_bytes(input_bytes: u64) -> u64 {
    EXPANSION_FACTOR * input_bytes + EXPANSION_ALLOWANCE
}

thread_local! {
    /// The expanded bytes that the cluster being read may still use. It is a thread-local because
    /// the YAML library's document iterator cannot pass state to a visitor.
    static BUDGET: Cell<u64> = const { Cell::new(0) };
}

/// Starts the expansion budget of a new cluster.
pub fn reset_budget() {
    BUDGET.set(EXPANSION_ALLOWANCE);
}

/// Takes `bytes` of expanded input from the budget.
pub fn spend_budget(bytes: u64) -> Result<(), String> {
    let left = BUDGET.get().checked_sub(bytes).ok_or_else(|| {
        format!(
            "aliases expand this cluster's manifests past the limit of {EXPANSION_FACTOR} times \
             their size plus {} MiB",
            EXPANSION_ALLOWANCE >> 20
        )
    })?;
    BUDGET.set(left);
    Ok(())
}

/// A reader that adds to the budget for each byte that it reads.
pub struct Metered<R>(pub R);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        BUDGET.set(BUDGET.get() + EXPANSION_FACTOR * count as u64);
        Ok(count)
    }
}
