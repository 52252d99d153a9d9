//! A row: one box of one rule, on the source, destination and port axes.

use std::hint::select_unpredictable;

use crate::key::{Key, Span};
use crate::tables::Hit;

pub(super) const AXES: usize = 3;

pub(in crate::tables) type Point<K> = [K; AXES];

/// A box of the rule that is `order`-th in precedence.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::tables) struct Row<K> {
    pub(super) first: Point<K>,
    pub(super) width: Point<K>,
    pub(super) found: Found,
}

/// A rule's position in the high half and its hit in the low half, so that the minimum is the first
/// rule.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Found(u64);

impl Found {
    pub(super) const NOTHING: Self = Self(u64::MAX);

    pub(super) fn hit(self) -> Hit {
        Hit(self.0 as u32)
    }

    pub(super) fn order(self) -> usize {
        (self.0 >> 32) as usize
    }
}

impl<K: Key> Row<K> {
    pub fn new(spans: [Span<K>; AXES], order: usize, hit: Hit) -> Self {
        Self {
            first: spans.map(|(first, _)| first),
            width: spans.map(|(first, last)| last - first),
            found: Found((order as u64) << 32 | u64::from(hit.0)),
        }
    }

    pub(super) fn span(&self, axis: usize) -> Span<K> {
        (self.first[axis], self.first[axis] + self.width[axis])
    }
}

/// `min` without a branch. The compiler would emit one, and it would be unpredictable.
#[inline(always)]
pub(super) fn least<T: Ord>(one: T, other: T) -> T {
    select_unpredictable(one < other, one, other)
}
