//! One worker's counters. It alone writes them, so an update is a plain load and store, and any
//! thread may read them at any time without delaying it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use picket_policy::Side;

use crate::Verdict;

#[derive(Debug, Default)]
pub struct Tally(AtomicU64);

impl Tally {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Debug, Default)]
struct Traffic {
    packets: Tally,
    bytes: Tally,
}

/// Aligned so that no two workers write to one pair of cache lines.
#[derive(Debug)]
#[repr(align(128))]
struct SideTraffic([Traffic; Verdict::COUNT]);

#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    sides: Box<[SideTraffic]>,
    /// Flows in the table now.
    pub flows: Tally,
    pub flow_capacity: Tally,
    pub flows_opened: Tally,
    pub flows_expired: Tally,
    /// Unanswered or finished flows that made room for new ones.
    pub flows_evicted: Tally,
    /// Flows cut by a change of policy, a change of pod or an operator.
    pub flows_revoked: Tally,
    /// Frames given to another worker.
    pub handoffs: Tally,
    /// Buffers that held fragments take up now.
    pub fragments_held: Tally,
    /// Forwarded WireGuard and ESP packets, whose contents no policy saw.
    pub opaque_packets: Tally,
    /// Packets judged by the packet inside them.
    pub tunnelled_packets: Tally,
    pub rejects_sent: Tally,
    /// Rejects that the rate limit turned into silent drops.
    pub rejects_suppressed: Tally,
}

impl Counters {
    pub(crate) fn new(sides: usize) -> Self {
        let side = |_| SideTraffic(std::array::from_fn(|_| Traffic::default()));
        Self {
            sides: (0..sides).map(side).collect(),
            ..Self::default()
        }
    }

    /// Frames from `side` that got `verdict`.
    pub fn packets(&self, side: Side, verdict: Verdict) -> u64 {
        self.traffic(side, verdict).map_or(0, |t| t.packets.get())
    }

    pub fn bytes(&self, side: Side, verdict: Verdict) -> u64 {
        self.traffic(side, verdict).map_or(0, |t| t.bytes.get())
    }

    #[inline]
    pub(crate) fn count(&self, side: Side, verdict: Verdict, bytes: usize) {
        if let Some(traffic) = self.traffic(side, verdict) {
            traffic.packets.add(1);
            traffic.bytes.add(bytes as u64);
        }
    }

    #[inline]
    fn traffic(&self, side: Side, verdict: Verdict) -> Option<&Traffic> {
        Some(&self.sides.get(usize::from(side.0))?.0[verdict.index()])
    }
}
