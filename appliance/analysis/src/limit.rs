//! Bounds the time and memory of an exact analysis.

/// An exact answer for this policy would take too much time or memory.
#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("there are {count} {what}, and the limit is {limit}")]
    Count {
        what: &'static str,
        count: u64,
        limit: u64,
    },
    #[error("the policy has too many broad rules that overlap")]
    Work,
}

pub(crate) fn at_most(limit: u64, count: u64, what: &'static str) -> Result<(), TooLarge> {
    if count > limit {
        return Err(TooLarge::Count { what, count, limit });
    }
    Ok(())
}

/// Limits work whose size is not known in advance. It counts steps of a few nanoseconds each
/// instead of measuring time, so that a policy gets the same answer on every machine.
pub(crate) struct Budget(u64);

impl Budget {
    /// The steps charged for each stored byte. This limits memory to about 500 MB.
    pub const BYTE: u64 = 4;

    pub fn new() -> Self {
        Self(2_000_000_000)
    }

    pub fn spend(&mut self, steps: u64) -> Result<(), TooLarge> {
        self.0 = self.0.checked_sub(steps).ok_or(TooLarge::Work)?;
        Ok(())
    }
}
