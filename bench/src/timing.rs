//! Times in-memory work on one core, by CPU time.

use anyhow::Result;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::time::ClockId;

use crate::live::sched::{THIS_THREAD, pin};

/// Keeps this thread on one core, which a peer then shares, until dropped.
pub struct Core {
    number: usize,
    before: CpuSet,
}

impl Core {
    pub fn hold() -> Result<Self> {
        let (number, before) = (sched_getcpu()?, sched_getaffinity(THIS_THREAD)?);
        pin(THIS_THREAD, number)?;
        Ok(Self { number, before })
    }

    pub fn number(&self) -> usize {
        self.number
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &self.before);
    }
}

/// The result of `work`, and the CPU seconds that this thread spent on it.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now = || {
        let now = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
        std::time::Duration::from(now.expect("every thread has a CPU clock"))
    };
    let start = now();
    let result = work();
    (result, (now() - start).as_secs_f64())
}
