//! Divides a capacity among the sources of traffic, so that none can take all of it.

use picket_model::MAX_CLUSTERS;
use picket_policy::{ClusterId, Side, Snapshot};

/// How many kinds of use each account has a separate share for.
pub const CLASSES: usize = 4;

/// Whoever pays for a record: a cluster, or a side for its addresses that are in no cluster.
#[derive(Clone, Copy)]
pub struct Account(usize);

impl Account {
    #[inline]
    pub fn of(side: Side, cluster: Option<ClusterId>, sides: usize) -> Self {
        Self(cluster.map_or(side.0.into(), |id| sides + usize::from(id.0)))
    }

    pub fn count(sides: usize, snapshot: &Snapshot) -> usize {
        sides + snapshot.policy().clusters().len()
    }
}

/// How much of the common half a request may leave in use.
#[derive(Clone, Copy)]
pub enum Priority {
    Low = 1,
    High = 2,
}

/// Half of the capacity is reserved, in equal parts. The other half goes to whoever asks first.
/// Nothing is given back until all is, and nothing here allocates.
pub struct Shares {
    capacity: usize,
    reserved: usize,
    /// How much of the common half is in use.
    borrowed: usize,
    /// How much of the reserved half is.
    claimed: usize,
    /// What each account has taken of its reserves.
    held: Box<[[u32; CLASSES]]>,
}

impl Shares {
    pub fn new(capacity: usize, sides: usize) -> Self {
        let mut shares = Self {
            capacity,
            reserved: 0,
            borrowed: 0,
            claimed: 0,
            held: vec![[0; CLASSES]; sides + MAX_CLUSTERS].into(),
        };
        shares.divide_among(sides);
        shares
    }

    pub fn divide_among(&mut self, accounts: usize) {
        self.reserved = (self.capacity / 2 / CLASSES / accounts).max(1);
    }

    pub fn release_all(&mut self) {
        (self.borrowed, self.claimed) = (0, 0);
        self.held.fill([0; CLASSES]);
    }

    /// Takes `amount`. False if there is no room for it.
    #[inline]
    #[must_use]
    pub fn take(&mut self, who: Account, class: usize, amount: usize, priority: Priority) -> bool {
        let Some(held) = self.held.get_mut(who.0).map(|held| &mut held[class]) else {
            return false;
        };
        if *held as usize + amount <= self.reserved && self.claimed + amount <= self.capacity / 2 {
            *held += amount as u32;
            self.claimed += amount;
            return true;
        }
        let has_room = self.borrowed + amount <= self.capacity / 4 * priority as usize;
        if has_room {
            self.borrowed += amount;
        }
        has_room
    }
}
