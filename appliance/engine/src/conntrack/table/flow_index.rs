//! Finds a flow's slot, and touches little memory while there are few flows.
//!
//! The main index is sized for a full table, so even a few flows are spread over all its pages, and
//! each lookup misses the TLB. The lowest slots, which are used first, are therefore also in a
//! second, much smaller index. The fast path reads the small one while it holds nearly every flow.

use crate::conntrack::hash::Hash;
use crate::conntrack::index::{Index, Slot};

/// The small index covers the lowest `1 / LOW_SHARE` of the slots.
const LOW_SHARE: usize = 32;
/// The small index is used while no more than one flow in this many is missing from it.
const TOLERANCE: usize = 64;

pub struct FlowIndex {
    /// The main index, then the small one.
    indexes: [Index; 2],
    /// How many flows each has.
    lens: [usize; 2],
    prefers_low: bool,
    low_slots: Slot,
}

impl FlowIndex {
    pub fn new(capacity: usize) -> Self {
        Self {
            indexes: [capacity, capacity / LOW_SHARE].map(Index::new),
            lens: [0; 2],
            prefers_low: true,
            low_slots: (capacity / LOW_SHARE) as Slot,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.lens[0]
    }

    #[inline]
    pub fn is_low(&self, slot: Slot) -> bool {
        slot < self.low_slots
    }

    /// The index that the fast path reads. It may lack some flows.
    #[inline(always)]
    pub fn preferred(&self) -> &Index {
        &self.indexes[usize::from(self.prefers_low)]
    }

    /// Prefetches the bucket that inserting `hash` will write.
    #[inline]
    pub fn prefetch_for_insert(&self, hash: Hash) {
        self.indexes[0].prefetch(hash);
    }

    #[inline]
    pub fn find(&self, hash: Hash, matches_key: impl FnMut(Slot) -> bool) -> Option<Slot> {
        self.indexes[usize::from(self.lens[0] == self.lens[1])].find(hash, matches_key)
    }

    #[inline]
    pub fn insert(&mut self, hash: Hash, slot: Slot) {
        self.change(slot, |index, len| {
            index.insert(hash, slot);
            *len += 1;
        });
    }

    pub fn remove(&mut self, hash: Hash, slot: Slot) {
        self.change(slot, |index, len| {
            index.remove(hash, slot);
            *len -= 1;
        });
    }

    #[inline(always)]
    fn change(&mut self, slot: Slot, change: impl Fn(&mut Index, &mut usize)) {
        change(&mut self.indexes[0], &mut self.lens[0]);
        if self.is_low(slot) {
            change(&mut self.indexes[1], &mut self.lens[1]);
        }
        let [all, low] = self.lens;
        self.prefers_low = (all - low) * TOLERANCE <= all;
    }
}
