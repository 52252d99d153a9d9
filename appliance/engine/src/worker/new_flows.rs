//! Queues the first packets of new flows, so that policy can judge several at once.
//!
//! Packets of other flows may overtake a queued packet, but packets of its own flow never do: on a
//! lookup miss, if a queued packet has the same hash, the queue is judged first.

use crate::conntrack::{Hash, PolicyBatch};
use crate::{Arrival, Packet};

pub const MAX_NEW_FLOWS: usize = PolicyBatch::CAPACITY;

/// The arrays are indexed by position in the queue.
pub struct NewFlows<F> {
    pub arrivals: Vec<Arrival<F>>,
    pub packets: [Packet; MAX_NEW_FLOWS],
    pub hashes: [Hash; MAX_NEW_FLOWS],
    /// A one-hash Bloom filter over `hashes`.
    pub filter: [u64; 16],
    pub policy_batch: PolicyBatch,
}

impl<F> NewFlows<F> {
    pub fn new() -> Self {
        Self {
            arrivals: Vec::with_capacity(MAX_NEW_FLOWS),
            packets: Default::default(),
            hashes: Default::default(),
            filter: Default::default(),
            policy_batch: PolicyBatch::new(),
        }
    }

    #[inline]
    pub fn has(&self, hash: Hash) -> bool {
        let (word, bit) = hash.filter_bit();
        self.filter[word] & bit != 0 && self.hashes[..self.arrivals.len()].contains(&hash)
    }

    #[inline(always)]
    pub fn add(&mut self, arrival: Arrival<F>, packet: &Packet, hash: Hash) {
        let (at, (word, bit)) = (self.arrivals.len(), hash.filter_bit());
        (self.packets[at], self.hashes[at]) = (*packet, hash);
        self.filter[word] |= bit;
        self.arrivals.push(arrival);
    }
}
