//! The state of the workers, for metrics and `status`. Each value has one writer, and no access
//! blocks.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A worker that has begun no round for this long is stuck. An idle worker still runs rounds.
const STALL: Duration = Duration::from_secs(5);

/// Counts of frames for one egress port that were dropped because a queue was full.
#[derive(Default)]
pub struct Overflows {
    pub transmit_ring: AtomicU64,
    pub relay: AtomicU64,
}

pub struct WorkerStatus {
    epoch: Instant,
    /// When the last round began, in milliseconds from the epoch.
    last_round: AtomicU64,
    pub free_buffers: AtomicUsize,
    pub receiving_buffers: AtomicUsize,
    pub sending_buffers: AtomicUsize,
    /// By port.
    pub overflows: Box<[Overflows]>,
}

impl WorkerStatus {
    pub fn new(ports: usize) -> Self {
        Self {
            epoch: Instant::now(),
            last_round: AtomicU64::new(0),
            free_buffers: AtomicUsize::new(0),
            receiving_buffers: AtomicUsize::new(0),
            sending_buffers: AtomicUsize::new(0),
            overflows: (0..ports).map(|_| Overflows::default()).collect(),
        }
    }

    #[inline]
    pub fn note_round(&self, now: Instant) {
        self.last_round
            .store((now - self.epoch).as_millis() as u64, Relaxed);
    }

    pub fn last_round(&self) -> Instant {
        self.epoch + Duration::from_millis(self.last_round.load(Relaxed))
    }

    pub fn is_stalled(&self) -> bool {
        self.last_round().elapsed() > STALL
    }
}
