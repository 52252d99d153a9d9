//! The state of the ports and workers, for metrics and `status`. Each value has one writer, and no
//! access blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use picket_netdev::XdpMode;
use picket_policy::Side;
use picket_xdp::{DROP_PROTOCOLS, Probe};

/// A worker that has begun no round for this long is stuck. An idle worker still runs rounds.
const STALL: Duration = Duration::from_secs(5);

pub struct PortStatus {
    pub name: String,
    pub index: u32,
    pub side: Side,
    pub mode: XdpMode,
    pub socket_mode: &'static str,
    /// One for each queue.
    pub probes: Vec<Probe>,
    pub attached: AtomicBool,
    pub carrier: AtomicBool,
    pub held_down: AtomicBool,
    /// One of its transmit rings has stopped draining.
    pub transmit_stalled: AtomicBool,
    pub stalls: Arc<StallCounts>,
    /// Dropped packets for the box itself, for each of [`DROP_PROTOCOLS`]. `None` on a wire.
    pub host_drops: Option<[AtomicU64; DROP_PROTOCOLS.len()]>,
}

/// A stall can make picket bind again, so these counts outlive the sockets.
#[derive(Default)]
pub struct StallCounts {
    pub stalls: AtomicU64,
    /// The buffers that were still in a stalled port's rings when its sockets were closed.
    pub abandoned: AtomicU64,
}

impl PortStatus {
    pub fn has_link(&self) -> bool {
        self.carrier.load(Relaxed) && !self.held_down.load(Relaxed)
    }
}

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
