//! Divides a queue or a rate limit among the sides, so that none can take all of it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

/// Counts the places that each user holds. Half of the capacity is reserved, in equal parts. The
/// other half goes to whoever asks first.
///
/// One thread takes places, and any thread may release them. Nothing here allocates or waits.
pub struct Shares {
    reserved: usize,
    common: usize,
    /// By user.
    held: Box<[AtomicUsize]>,
}

impl Shares {
    /// Each user gets at least one reserved place, even if `capacity` is less than `users`.
    pub fn new(capacity: usize, users: usize) -> Self {
        let reserved = (capacity / 2 / users).max(1);
        Self {
            reserved,
            common: capacity.saturating_sub(reserved * users),
            held: (0..users).map(|_| AtomicUsize::new(0)).collect(),
        }
    }

    pub fn has_room(&self, user: usize) -> bool {
        let borrowed = |held: &AtomicUsize| held.load(Acquire).saturating_sub(self.reserved);
        self.held[user].load(Acquire) < self.reserved
            || self.held.iter().map(borrowed).sum::<usize>() < self.common
    }

    /// Takes a place for `user`. False if there is none.
    #[must_use]
    pub fn take(&self, user: usize) -> bool {
        let has_room = self.has_room(user);
        if has_room {
            self.held[user].fetch_add(1, Release);
        }
        has_room
    }

    /// Frees a place that `user` took.
    pub fn release(&self, user: usize) {
        self.held[user].fetch_sub(1, Release);
    }

    pub fn release_all(&self) {
        self.held.iter().for_each(|held| held.store(0, Release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserve_is_always_available_and_the_capacity_is_never_exceeded() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (capacity, users) = (random.usize(8..100), random.usize(1..=4));
            let (shares, mut held) = (Shares::new(capacity, users), vec![0; users]);
            for _ in 0..2000 {
                // User 0 asks most often.
                let user = random.usize(..users * 3).saturating_sub(users * 2);
                if held[user] > 0 && random.u8(..4) == 0 {
                    shares.release(user);
                    held[user] -= 1;
                } else if shares.take(user) {
                    held[user] += 1;
                } else {
                    assert!(held[user] >= capacity / 2 / users, "seed {seed}");
                }
                assert!(held.iter().sum::<usize>() <= capacity, "seed {seed}");
            }
            (0..users).for_each(|user| {
                while shares.take(user) {
                    held[user] += 1
                }
            });
            assert_eq!(held.iter().sum::<usize>(), capacity, "seed {seed}");
        }
    }
}
