//! Allowed frames that wait for their next hop to be resolved.
//!
//! They leave in arrival order. A denied frame never gets here, so a denied sender can neither fill
//! the queue nor make the box send ARP requests.
//!
//! Each ordered pair of sides has a share. A share for each ingress side would not do: a sender
//! could fill another side's share with the replies to packets from addresses that do not exist.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use picket_policy::Side;

use super::neighbours::Neighbour;
use crate::shared::Shares;

/// The most frames from one side to one neighbour.
const PER_NEIGHBOUR: usize = 64;
/// As long as the kernel tries to resolve a neighbour, by default.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The least time between two requests to resolve one neighbour.
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);

pub struct QueuedFrame<F> {
    pub frame: F,
    pub neighbour: Neighbour,
    pub mtu: u32,
    share: usize,
    since: Instant,
    /// Whether resolution was requested when this frame arrived.
    has_requested: bool,
}

impl<F> QueuedFrame<F> {
    fn is_overdue(&self) -> bool {
        self.since.elapsed() > TIMEOUT
    }
}

/// The most frames that one worker queues.
pub fn capacity(sides: usize) -> usize {
    (4 * sides * sides).max(256)
}

pub struct NeighbourQueue<F> {
    frames: VecDeque<QueuedFrame<F>>,
    sides: usize,
    shares: Shares,
    /// How many frames at the front the current pass has yet to examine.
    unchecked: usize,
}

impl<F> NeighbourQueue<F> {
    pub fn new(sides: usize) -> Self {
        Self {
            frames: VecDeque::with_capacity(capacity(sides)),
            sides,
            shares: Shares::new(capacity(sides), sides * sides),
            unchecked: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// `sides` are the frame's ingress and egress.
    pub fn has_room(&self, neighbour: Neighbour, sides: [Side; 2]) -> bool {
        let share = self.share_of(sides);
        let same = self.of(neighbour).filter(|queued| queued.share == share);
        self.shares.has_room(share) && same.count() < PER_NEIGHBOUR
    }

    /// Queues a frame, or returns it if its share is full. True if the caller should now request
    /// resolution of `neighbour`.
    pub fn add(
        &mut self,
        frame: F,
        neighbour: Neighbour,
        sides: [Side; 2],
        mtu: u32,
    ) -> Result<bool, F> {
        let (share, since) = (self.share_of(sides), Instant::now());
        if !self.shares.take(share) {
            return Err(frame);
        }
        let has_requested = (self.of(neighbour).filter(|earlier| earlier.has_requested))
            .all(|earlier| since - earlier.since > REQUEST_INTERVAL);
        self.frames.push_back(QueuedFrame {
            frame,
            neighbour,
            mtu,
            share,
            since,
            has_requested,
        });
        Ok(has_requested)
    }

    /// Starts a pass over the queue, if any frame may be ready to leave.
    pub fn begin_pass(&mut self, neighbours_changed: bool) {
        if neighbours_changed || self.frames.front().is_some_and(QueuedFrame::is_overdue) {
            self.unchecked = self.frames.len();
        }
    }

    /// The pass's next frame that is overdue or whose neighbour `is_known`. Finish the pass before
    /// adding frames.
    #[inline]
    pub fn next(&mut self, is_known: impl Fn(Neighbour) -> bool) -> Option<QueuedFrame<F>> {
        while self.unchecked > 0 {
            self.unchecked -= 1;
            let queued = self.frames.pop_front()?;
            if is_known(queued.neighbour) || queued.is_overdue() {
                self.shares.release(queued.share);
                return Some(queued);
            }
            self.frames.push_back(queued);
        }
        None
    }

    fn share_of(&self, [from, to]: [Side; 2]) -> usize {
        usize::from(from.0) * self.sides + usize::from(to.0)
    }

    fn of(&self, neighbour: Neighbour) -> impl Iterator<Item = &QueuedFrame<F>> {
        let frames = self.frames.iter();
        frames.filter(move |queued| queued.neighbour == neighbour)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    /// Queues frames for `hosts` until there is no room, and returns how many it took.
    fn fill(queue: &mut NeighbourQueue<()>, from: u8, to: u8, hosts: u32) -> usize {
        let sides = [Side(from), Side(to)];
        let add = |number: &u32| {
            let neighbour = Neighbour {
                port: to,
                address: Ipv4Addr::from_bits(number % hosts).into(),
            };
            queue.has_room(neighbour, sides) && queue.add((), neighbour, sides, 1500).is_ok()
        };
        (0..).take_while(add).count()
    }

    #[test]
    fn a_side_cannot_take_the_room_of_traffic_between_two_others() {
        let mut queue = NeighbourQueue::new(3);
        for _ in 0..2 {
            assert_eq!(fill(&mut queue, 0, 2, 1), PER_NEIGHBOUR);
            let floods = [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0)];
            for (from, to) in floods {
                fill(&mut queue, from, to, 1000);
            }
            assert_eq!(fill(&mut queue, 1, 2, 1), 14);
            assert!(queue.frames.len() <= capacity(3));
            queue.begin_pass(true);
            while queue.next(|_| true).is_some() {}
        }
    }
}
