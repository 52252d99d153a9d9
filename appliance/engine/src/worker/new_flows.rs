//! The first packets of new flows, gathered so that policy can judge several at once.
//!
//! Packets of other flows may overtake one that waits here. A packet of its own flow never does: it
//! finds no flow, and whatever finds none first has the waiting ones admitted if one has its hash.

use crate::conntrack::{Hash, PolicyBatch};
use crate::{Arrival, Packet};

pub const MAX_NEW_FLOWS: usize = PolicyBatch::CAPACITY;

/// Each list is by position.
pub struct NewFlows<F> {
    pub arrivals: Vec<Arrival<F>>,
    pub packets: [Packet; MAX_NEW_FLOWS],
    pub hashes: [Hash; MAX_NEW_FLOWS],
    /// The marks of those hashes, which rule nearly all others out.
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
