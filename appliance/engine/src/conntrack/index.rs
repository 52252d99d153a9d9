//! A fixed-size hash index from a key's hash to a table slot.
//!
//! Buckets are one cache line and at most half full on average. An entry goes in its home bucket
//! or, about once in a hundred, in the next with room. Each bucket counts the entries that
//! overflowed past it, so a miss ends early and removal needs no tombstone. Unlike two-choice
//! hashing, a lookup prefetches one line and an insertion cannot fail.

use std::hint::select_unpredictable;

use wide::u16x8;

use super::hash::Hash;
use crate::memory;

/// A position in the table that an [`Index`] points into.
pub type Slot = u32;

const WAYS: usize = 8;
const EMPTY: u16 = 0;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    tags: [u16; WAYS],
    slots: [u32; WAYS],
    /// Entries stored further on because this bucket was full.
    overflow: u32,
}

impl Bucket {
    /// A bit for each way that has `tag`.
    #[inline(always)]
    fn matches(&self, tag: u16) -> u32 {
        u16x8::from_array(self.tags)
            .simd_eq(u16x8::splat(tag))
            .to_bitmask()
    }

    #[inline(always)]
    fn way(&self, tag: u16, mut matches_key: impl FnMut(u32) -> bool) -> Option<usize> {
        let mut matches = self.matches(tag);
        while matches != 0 {
            let way = matches.trailing_zeros() as usize % WAYS;
            if matches_key(self.slots[way]) {
                return Some(way);
            }
            matches &= matches - 1;
        }
        None
    }
}

pub struct Index {
    buckets: Box<[Bucket]>,
}

impl Index {
    /// An index for at most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        let len = capacity.div_ceil(WAYS / 2).max(1);
        Self {
            buckets: memory::table(len, |_| Bucket::default()),
        }
    }

    #[inline(always)]
    fn home(&self, hash: Hash) -> usize {
        hash.among(self.buckets.len())
    }

    /// Every bucket, in the order in which `hash` tries them.
    #[inline(always)]
    fn path(&self, hash: Hash) -> impl Iterator<Item = usize> + use<> {
        let (mut at, len) = (self.home(hash), self.buckets.len());
        (0..len).map(move |step| {
            if step > 0 {
                at = if at + 1 == len { 0 } else { at + 1 };
            }
            at
        })
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: Hash) {
        memory::prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    /// The slot most likely to hold `hash`, found without a branch. Returns slot zero if no tag
    /// matches.
    #[inline(always)]
    pub fn guess(&self, hash: Hash) -> u32 {
        let bucket = &self.buckets[self.home(hash)];
        let matches = bucket.matches(hash.tag());
        select_unpredictable(
            matches == 0,
            0,
            bucket.slots[matches.trailing_zeros() as usize % WAYS],
        )
    }

    #[inline]
    pub fn find(&self, hash: Hash, mut matches_key: impl FnMut(u32) -> bool) -> Option<u32> {
        for bucket in self.path(hash).map(|at| &self.buckets[at]) {
            if let Some(way) = bucket.way(hash.tag(), &mut matches_key) {
                return Some(bucket.slots[way]);
            }
            if bucket.overflow == 0 {
                break;
            }
        }
        None
    }

    #[inline]
    pub fn insert(&mut self, hash: Hash, slot: u32) {
        for at in self.path(hash) {
            let bucket = &mut self.buckets[at];
            if let Some(way) = bucket.way(EMPTY, |_| true) {
                (bucket.tags[way], bucket.slots[way]) = (hash.tag(), slot);
                return;
            }
            bucket.overflow += 1;
        }
    }

    /// Removes `slot`, which was inserted under `hash`.
    pub fn remove(&mut self, hash: Hash, slot: u32) {
        for at in self.path(hash) {
            let bucket = &mut self.buckets[at];
            if let Some(way) = bucket.way(hash.tag(), |found| found == slot) {
                bucket.tags[way] = EMPTY;
                return;
            }
            bucket.overflow -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conntrack::hash::Hasher;
    use crate::wire::Key;

    /// Few distinct hashes in a small index force long overflow chains that wrap around.
    #[test]
    fn agrees_with_a_list_under_churn_and_collisions() {
        let mut random = fastrand::Rng::with_seed(1);
        let hasher = Hasher::new(std::array::from_fn(|_| random.u64(..)));
        let hash = |slot: u32| {
            let vlans = slot % 5;
            hasher.hash(&Key {
                vlans,
                ..Key::default()
            })
        };
        let (mut index, mut present) = (Index::new(64), [false; 64]);
        for _ in 0..20_000 {
            let slot = random.u32(..64);
            let is_present = &mut present[slot as usize];
            assert_eq!(index.find(hash(slot), |s| s == slot).is_some(), *is_present);
            match is_present {
                true => index.remove(hash(slot), slot),
                false => index.insert(hash(slot), slot),
            }
            *is_present = !*is_present;
        }
        for slot in (0..64).filter(|slot| present[*slot as usize]) {
            index.remove(hash(slot), slot);
        }
        assert!(index.buckets.iter().all(|bucket| bucket.overflow == 0));
    }
}
