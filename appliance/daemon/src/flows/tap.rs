//! Copies the workers' flow changes from the saver to one more reader, which sends them to the
//! standby.
//!
//! A slow reader blocks the saver. Changed slots then stay marked in the tables, which costs a
//! worker nothing. A reader that stops is dropped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam::channel::{self, Receiver, RecvTimeoutError, SendTimeoutError, Sender};
use picket_control::Encoded;

use crate::lock::lock;
use crate::shared::{FlowChange, Resync};

/// Batches that may wait for the reader. Each is at most one worker's ring.
const QUEUE: usize = 64;
/// How long the saver waits for room in that queue.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

type Batch = (usize, Vec<FlowChange>);

pub struct ChangeTap {
    workers: usize,
    resync: Arc<Resync>,
    reader: Mutex<Option<Sender<Batch>>>,
    /// Readers that were dropped for falling behind.
    pub overflows: AtomicU64,
}

impl ChangeTap {
    pub(super) fn new(workers: usize, resync: Arc<Resync>) -> Self {
        Self {
            workers,
            resync,
            reader: Mutex::default(),
            overflows: AtomicU64::new(0),
        }
    }

    /// Replaces any current reader, and requests a resync.
    pub fn open(&self) -> TapReader {
        let (sender, batches) = channel::bounded(QUEUE);
        *lock(&self.reader) = Some(sender);
        TapReader {
            batches,
            resync: self.resync.request(),
            resynced: vec![false; self.workers],
        }
    }

    pub(super) fn send(&self, worker: usize, changes: &[FlowChange]) {
        let mut reader = lock(&self.reader);
        let send =
            |reader: &Sender<_>| reader.send_timeout((worker, changes.to_vec()), SEND_TIMEOUT);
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

pub struct TapReader {
    batches: Receiver<Batch>,
    resync: u64,
    /// By worker.
    resynced: Vec<bool>,
}

impl TapReader {
    /// Visits the next batch: each worker and slot, and the flow now in it. False on a timeout.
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
                FlowChange::Slot(slot, flow) => visit((worker, *slot), flow.as_ref()),
                FlowChange::Tombstone(_) => {}
                FlowChange::ResyncDone(resync) => self.resynced[worker] |= *resync >= self.resync,
            }
        }
        Ok(true)
    }

    /// Whether every slot has been visited at least once.
    pub fn is_complete(&self) -> bool {
        !self.resynced.contains(&false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_stops_is_dropped_and_counted() {
        let tap = ChangeTap::new(1, Arc::default());
        let mut reader = tap.open();
        for _ in 0..QUEUE + 5 {
            tap.send(0, &[FlowChange::Slot(0, None)]);
        }
        assert_eq!(tap.overflows.load(Relaxed), 1);
        let mut take = || reader.take(Duration::ZERO, |_, _| {});
        assert!((0..QUEUE).all(|_| take().is_ok()));
        assert!(take().is_err());
    }

    #[test]
    fn a_copy_is_complete_once_every_worker_has_finished_the_readers_resync() {
        let tap = ChangeTap::new(2, Arc::default());
        drop(tap.open());
        let mut reader = tap.open();
        for (worker, resync, is_complete) in [(0, 2, false), (1, 1, false), (1, 2, true)] {
            tap.send(worker, &[FlowChange::ResyncDone(resync)]);
            assert!(reader.take(Duration::ZERO, |_, _| {}).unwrap());
            assert_eq!(reader.is_complete(), is_complete);
        }
    }
}
