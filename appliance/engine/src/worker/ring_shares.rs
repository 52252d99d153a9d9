//! Divides a handoff ring among the sides, so that one side's flood cannot fill it.
//!
//! Half of the ring is open to all, and costs no bookkeeping by side. While that half is full, each
//! side may queue an equal part of the other half. Only the producer uses this.

use std::collections::VecDeque;

use picket_policy::Side;

pub struct RingShares {
    capacity: usize,
    /// How many frames each side may have in the ring beyond the open half.
    share: usize,
    /// Frames ever pushed.
    pushed: u64,
    /// The open half is known to have room until `pushed` reaches this.
    open_until: u64,
    /// The pushes that used a side's share and may still be in the ring, oldest first: the value of
    /// `pushed` after each, its side and its number of frames.
    charges: VecDeque<(u64, Side, u8)>,
    /// The frames in `charges`, by side.
    used: Box<[usize]>,
}

impl RingShares {
    pub fn new(capacity: usize, sides: usize) -> Self {
        Self {
            capacity,
            share: capacity / 2 / sides.max(1),
            pushed: 0,
            open_until: 0,
            charges: VecDeque::with_capacity(capacity / 2),
            used: vec![0; sides].into(),
        }
    }

    /// Whether `side` may push `frames` frames, which the caller must then do. `free_slots` reads the
    /// consumer's position, so it is called only when needed.
    #[inline(always)]
    pub fn admit(&mut self, side: Side, frames: u8, free_slots: impl FnOnce() -> usize) -> bool {
        let after = self.pushed + u64::from(frames);
        let is_admitted = after <= self.open_until || self.admit_slowly(side, frames, free_slots());
        if is_admitted {
            self.pushed = after;
        }
        is_admitted
    }

    #[inline(never)]
    fn admit_slowly(&mut self, side: Side, frames: u8, free_slots: usize) -> bool {
        let consumed = self.pushed - (self.capacity - free_slots) as u64;
        let after = self.pushed + u64::from(frames);
        self.open_until = consumed + (self.capacity / 2) as u64;
        if after <= self.open_until {
            return true;
        }
        while let Some(&(end, side, frames)) = self.charges.front()
            && end <= consumed
        {
            self.used[usize::from(side.0)] -= usize::from(frames);
            self.charges.pop_front();
        }
        match self.used.get_mut(usize::from(side.0)) {
            Some(used) if *used + usize::from(frames) <= self.share => {
                *used += usize::from(frames);
                self.charges.push_back((after, side, frames));
                true
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Side 0 floods in bursts of any size, and the consumer stalls at random.
    #[test]
    fn ring_never_overflows_and_a_side_within_its_share_is_never_refused() {
        const CAPACITY: usize = 96;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut shares, mut ring) = (RingShares::new(CAPACITY, 3), VecDeque::new());
        let mut refused = 0;
        for _ in 0..50_000 {
            if random.u8(..20) == 0 {
                ring.drain(..random.usize(..=ring.len()));
            }
            let (side, frames) = (Side(random.u8(..12).saturating_sub(9)), random.u8(1..8));
            let queued = ring.iter().filter(|it| **it == side).count();
            if shares.admit(side, frames, || CAPACITY - ring.len()) {
                ring.extend((0..frames).map(|_| side));
                assert!(ring.len() <= CAPACITY);
            } else {
                // A chain that is partly consumed is still charged in full.
                assert!(queued + usize::from(frames) + 6 > CAPACITY / 2 / 3);
                refused += 1;
            }
        }
        assert!(refused > 1000, "{refused}");
    }
}
