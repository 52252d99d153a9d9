//! A second reader of the workers' changes, of which there is at most one.
//!
//! A reader that is slow holds the saver up, and changes then wait as marks in the tables, where
//! they cost a worker nothing. A reader that stops altogether is dropped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, SendTimeoutError, Sender};

use super::{Census, Change, Encoded};
use crate::lock;

/// Batches that may wait for the reader. Each is at most one worker's ring.
const QUEUE: usize = 64;
/// How long the saver waits for room in that queue.
const PATIENCE: Duration = Duration::from_secs(1);

type Batch = (usize, Vec<Change>);

pub struct Tap {
    workers: usize,
    census: Arc<Census>,
    reader: Mutex<Option<Sender<Batch>>>,
    /// Readers that were dropped for falling behind.
    pub overflows: AtomicU64,
}

impl Tap {
    pub(super) fn new(workers: usize, census: Arc<Census>) -> Self {
        Self {
            workers,
            census,
            reader: Mutex::default(),
            overflows: AtomicU64::new(0),
        }
    }

    /// Becomes the reader, and has every slot reported.
    pub fn open(&self) -> Tapped {
        let (sender, batches) = channel::bounded(QUEUE);
        *lock(&self.reader) = Some(sender);
        Tapped {
            batches,
            census: self.census.call(),
            counted: vec![false; self.workers],
        }
    }

    pub(super) fn pass_on(&self, worker: usize, changes: &[Change]) {
        let mut reader = lock(&self.reader);
        let send = |reader: &Sender<_>| reader.send_timeout((worker, changes.to_vec()), PATIENCE);
        if let Some(Err(error)) = reader.as_ref().map(send) {
            *reader = None;
            let is_overflow = matches!(error, SendTimeoutError::Timeout(_));
            self.overflows.fetch_add(is_overflow.into(), Relaxed);
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("changed flows were not taken in time, or another reader has asked for them")]
pub struct Overflow;

pub struct Tapped {
    batches: Receiver<Batch>,
    census: u64,
    /// By worker.
    counted: Vec<bool>,
}

impl Tapped {
    /// Shows `visit` the next batch: each worker and slot, and what is now in it. False if none came.
    pub fn take(
        &mut self,
        within: Duration,
        mut visit: impl FnMut((usize, u32), Option<&Encoded>),
    ) -> Result<bool, Overflow> {
        let (worker, changes) = match self.batches.recv_timeout(within) {
            Ok(batch) => batch,
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => return Err(Overflow),
        };
        for change in &changes {
            match change {
                Change::Slot(slot, flow) => visit((worker, *slot), flow.as_ref()),
                Change::Counted(census) => self.counted[worker] |= *census >= self.census,
            }
        }
        Ok(true)
    }

    /// Whether every slot has been shown at least once.
    pub fn is_whole(&self) -> bool {
        !self.counted.contains(&false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_stops_is_dropped_and_counted() {
        let tap = Tap::new(1, Arc::default());
        let mut reader = tap.open();
        for _ in 0..QUEUE + 5 {
            tap.pass_on(0, &[Change::Slot(0, None)]);
        }
        assert_eq!(tap.overflows.load(Relaxed), 1);
        let mut take = || reader.take(Duration::ZERO, |_, _| {});
        assert!((0..QUEUE).all(|_| take().is_ok()));
        assert!(take().is_err());
    }

    #[test]
    fn a_copy_is_whole_once_every_worker_has_answered_its_own_census() {
        let tap = Tap::new(2, Arc::default());
        drop(tap.open());
        let mut reader = tap.open();
        for (worker, census, is_whole) in [(0, 2, false), (1, 1, false), (1, 2, true)] {
            tap.pass_on(worker, &[Change::Counted(census)]);
            assert!(reader.take(Duration::ZERO, |_, _| {}).unwrap());
            assert_eq!(reader.is_whole(), is_whole);
        }
    }
}
