//! A set of table slots, a bit for each.

use crate::conntrack::index::Slot;

pub struct SlotSet(Box<[u64]>);

impl SlotSet {
    pub fn new(slots: usize) -> Self {
        Self(crate::memory::table(slots.div_ceil(64), |_| 0))
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot) {
        self.0[slot as usize / 64] |= 1 << (slot % 64);
    }

    /// Adds every slot below `end`.
    pub fn insert_below(&mut self, end: Slot) {
        self.0[..end as usize / 64].fill(u64::MAX);
        (end / 64 * 64..end).for_each(|slot| self.insert(slot));
    }

    pub fn remove(&mut self, slot: Slot) {
        self.0[slot as usize / 64] &= !(1 << (slot % 64));
    }

    /// The lowest slot of the set in `from..end`.
    pub fn first(&self, from: Slot, end: Slot) -> Option<Slot> {
        let words = self.0.get(from as usize / 64..end.div_ceil(64) as usize)?;
        let mut wanted = u64::MAX << (from % 64);
        let found = words.iter().zip(from / 64..).find_map(|(word, at)| {
            let word = word & std::mem::replace(&mut wanted, u64::MAX);
            (word != 0).then(|| at * 64 + word.trailing_zeros())
        });
        found.filter(|slot| *slot < end)
    }
}
