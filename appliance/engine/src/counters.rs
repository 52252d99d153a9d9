//! One worker's counters. Only that worker writes them, so an update is a plain load and store, and
//! other threads can read them at any time without slowing it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use picket_policy::Side;

use crate::Verdict;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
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
    packets: Counter,
    bytes: Counter,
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
    pub flows: Counter,
    pub flow_capacity: Counter,
    pub flows_opened: Counter,
    pub flows_expired: Counter,
    /// Cut, unanswered or finished flows that made room for new ones.
    pub flows_evicted: Counter,
    /// Flows cut by a change of policy, a change of pod or an operator.
    pub flows_revoked: Counter,
    /// Frames given to another worker.
    pub handoffs: Counter,
    /// Buffers that held fragments take up now.
    pub fragments_held: Counter,
    /// Forwarded WireGuard and ESP packets, whose contents no policy saw.
    pub opaque_packets: Counter,
    /// Packets judged by the packet inside them.
    pub tunnelled_packets: Counter,
    /// Flows that are being inspected now, and the bytes of buffers that they hold.
    pub flows_inspected: Counter,
    pub inspection_bytes: Counter,
    /// HTTP requests and ClientHellos that policy judged.
    pub requests_allowed: Counter,
    pub requests_denied: Counter,
    pub rejects_sent: Counter,
    /// Rejects that the rate limit turned into silent drops.
    pub rejects_suppressed: Counter,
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
