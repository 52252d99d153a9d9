//! A hash table of locations by address, in one array with linear probing.
//!
//! A general-purpose hash table stores tags apart from entries, and exposes the address of neither.
//! Here a lookup costs one cache miss, which the caller can prefetch; that miss would otherwise be
//! most of the cost of a new flow. The hash is randomly keyed, because peers choose the addresses.

use std::hash::{BuildHasher, RandomState};
use std::hint::select_unpredictable;
use std::net::IpAddr;

use crate::Location;
use crate::key::bits;

/// Slots per location. When there are fewer than the first, the table grows to the second.
const MIN_SPREAD: usize = 2;
const GROWN_SPREAD: usize = 4;

const SHARED: usize = 1024;

/// An address has one location for each entry that claims it. At least one slot is always free.
#[derive(Clone)]
pub struct AddressTable {
    slots: Vec<Option<Location>>,
    len: usize,
    /// By a few bits of the hash: how many locations share their address with an earlier one.
    /// Where that is zero, a search can stop at its first match.
    shared: Box<[u32; SHARED]>,
    secret: [u64; 2],
}

impl Default for AddressTable {
    fn default() -> Self {
        Self {
            slots: vec![None],
            len: 0,
            shared: Box::new([0; _]),
            secret: [0, 1].map(|word| RandomState::new().hash_one(word)),
        }
    }
}

impl AddressTable {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    fn hash(&self, bits: u128) -> u64 {
        let [low, high] = [
            bits as u64 ^ self.secret[0],
            (bits >> 64) as u64 ^ self.secret[1],
        ];
        let product = u128::from(low) * u128::from(high);
        let hash = product as u64 ^ (product >> 64) as u64;
        // Mixed once more, because runs of consecutive addresses must not make runs of slots.
        (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline(always)]
    fn home(&self, real: IpAddr) -> usize {
        ((u128::from(self.hash(bits(real))) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn shared_at(&self, real: IpAddr) -> usize {
        (self.hash(bits(real)) >> 24) as usize % SHARED
    }

    /// The first slot that a search for `real` reads.
    #[inline(always)]
    pub fn start(&self, real: IpAddr) -> *const Option<Location> {
        self.slots.as_ptr().wrapping_add(self.home(real))
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() {
            0
        } else {
            at + 1
        }
    }

    /// The locations from the home slot of `real` to the next free slot, with their positions.
    #[inline]
    fn run(&self, real: IpAddr) -> impl Iterator<Item = (usize, &Location)> {
        let positions = std::iter::successors(Some(self.home(real)), |at| Some(self.after(*at)));
        positions.map_while(|at| Some((at, self.slots[at].as_ref()?)))
    }

    #[inline]
    pub fn at(&self, real: IpAddr) -> impl Iterator<Item = &Location> {
        self.run(real)
            .map(|(_, location)| location)
            .filter(move |location| location.is_at(real))
    }

    /// The location at `real`. `None` if there is none, or if there may be several.
    #[inline(always)]
    pub fn only(&self, real: IpAddr) -> Option<&Location> {
        if self.shared[self.shared_at(real)] > 0 {
            return None;
        }
        let home = self.home(real);
        // Whether the home slot has the address is unpredictable, and the next one nearly always has.
        let is_home = self.slots[home].as_ref()?.bits == bits(real);
        let mut at = select_unpredictable(is_home, home, self.after(home));
        loop {
            let location = self.slots[at].as_ref()?;
            if location.is_at(real) {
                return Some(location);
            }
            at = self.after(at);
        }
    }

    fn position(&self, real: IpAddr, entry: u32) -> Option<usize> {
        let found = self
            .run(real)
            .find(|(_, location)| location.entry == entry && location.is_at(real));
        found.map(|(at, _)| at)
    }

    /// The location that `entry` has at `real`. Its address must not be changed.
    pub fn get_mut(&mut self, real: IpAddr, entry: u32) -> Option<&mut Location> {
        let at = self.position(real, entry)?;
        self.slots[at].as_mut()
    }

    /// Adds a location, unless its entry has one at that address.
    pub fn insert(&mut self, location: Location) {
        if self.position(location.address(), location.entry).is_some() {
            return;
        }
        self.len += 1;
        let real = location.address();
        let is_shared = self.at(real).next().is_some();
        self.shared[self.shared_at(real)] += u32::from(is_shared);
        if self.len * MIN_SPREAD > self.slots.len() {
            let old = std::mem::replace(&mut self.slots, vec![None; self.len * GROWN_SPREAD]);
            old.into_iter()
                .flatten()
                .for_each(|location| self.put(location));
        }
        self.put(location);
    }

    fn put(&mut self, location: Location) {
        let real = location.address();
        let free = self
            .run(real)
            .last()
            .map_or(self.home(real), |(at, _)| self.after(at));
        self.slots[free] = Some(location);
    }

    pub fn remove(&mut self, real: IpAddr, entry: u32) {
        let Some(mut gap) = self.position(real, entry) else {
            return;
        };
        self.len -= 1;
        let is_shared = self.at(real).nth(1).is_some();
        self.shared[self.shared_at(real)] -= u32::from(is_shared);
        self.slots[gap] = None;
        // Move a later location of the run into the gap if the gap would separate it from its home
        // slot.
        let mut at = self.after(gap);
        while let Some(location) = self.slots[at] {
            let distance = |from: usize| (at + self.slots.len() - from) % self.slots.len();
            if distance(self.home(location.address())) >= distance(gap) {
                self.slots.swap(gap, at);
                gap = at;
            }
            at = self.after(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::AddressKind;

    #[test]
    fn agrees_with_a_set_under_churn() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (AddressTable::default(), BTreeSet::new());
        for _ in 0..20_000 {
            let (real, entry) = (IpAddr::from([10, 0, 0, random.u8(..24)]), random.u32(..3));
            if random.bool() {
                table.insert(Location {
                    entry,
                    ..Location::bare(real, AddressKind::Pod, None)
                });
                model.insert((real, entry));
            } else {
                table.remove(real, entry);
                model.remove(&(real, entry));
            }
            let asked = IpAddr::from([10, 0, 0, random.u8(..24)]);
            let mut found: Vec<_> = table
                .at(asked)
                .map(|location| (asked, location.entry))
                .collect();
            found.sort();
            assert!(found.iter().eq(model.range((asked, 0)..(asked, 3))));
            let only = table.only(asked).map(|location| (asked, location.entry));
            let is_shared = table.shared[table.shared_at(asked)] > 0;
            assert!(found == Vec::from_iter(only) || only.is_none() && is_shared);
            assert_eq!(table.len, model.len());
        }
    }
}
