//! Frames that policy has allowed, waiting for their neighbour to be resolved.
//!
//! They leave in the order they came. Only allowed frames get here, so a denied sender can neither
//! fill the queue nor make the box ask for anyone.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use picket_xdp::Frame;

use super::neighbours::Neighbour;

const PER_NEIGHBOUR: usize = 64;
/// As long as the kernel asks, by default.
const TIMEOUT: Duration = Duration::from_secs(3);
const ASK_AGAIN: Duration = Duration::from_secs(1);

pub struct QueuedFrame<'u> {
    pub frame: Frame<'u>,
    pub neighbour: Neighbour,
    pub mtu: u32,
    since: Instant,
    /// Whether its neighbour was asked for when it came.
    has_asked: bool,
}

impl QueuedFrame<'_> {
    pub fn is_overdue(&self) -> bool {
        self.since.elapsed() > TIMEOUT
    }
}

pub struct NeighbourQueue<'u> {
    queue: VecDeque<QueuedFrame<'u>>,
    /// How many at the front have not been looked at since something changed.
    unseen: usize,
}

impl<'u> NeighbourQueue<'u> {
    /// The frames of one worker.
    pub const CAPACITY: usize = 256;

    pub fn new() -> Self {
        Self {
            queue: VecDeque::with_capacity(Self::CAPACITY),
            unseen: 0,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_room(&self, neighbour: Neighbour) -> bool {
        self.queue.len() < Self::CAPACITY && self.of(neighbour).count() < PER_NEIGHBOUR
    }

    /// Takes a frame that there is room for, and says whether it is time to ask for its neighbour.
    pub fn add(&mut self, frame: Frame<'u>, neighbour: Neighbour, mtu: u32) -> bool {
        let since = Instant::now();
        let has_asked = (self.of(neighbour).filter(|earlier| earlier.has_asked))
            .all(|earlier| since - earlier.since > ASK_AGAIN);
        self.queue.push_back(QueuedFrame {
            frame,
            neighbour,
            mtu,
            since,
            has_asked,
        });
        has_asked
    }

    /// Starts a pass over the queue, if it could find anything.
    pub fn review(&mut self, neighbours_changed: bool) {
        if neighbours_changed || self.queue.front().is_some_and(QueuedFrame::is_overdue) {
            self.unseen = self.queue.len();
        }
    }

    /// The next frame of the pass that is overdue or whose neighbour `is_known`. Finish the pass
    /// before adding any.
    #[inline]
    pub fn next(&mut self, is_known: impl Fn(Neighbour) -> bool) -> Option<QueuedFrame<'u>> {
        while self.unseen > 0 {
            self.unseen -= 1;
            let queued = self.queue.pop_front()?;
            if is_known(queued.neighbour) || queued.is_overdue() {
                return Some(queued);
            }
            self.queue.push_back(queued);
        }
        None
    }

    fn of(&self, neighbour: Neighbour) -> impl Iterator<Item = &QueuedFrame<'u>> {
        self.queue
            .iter()
            .filter(move |queued| queued.neighbour == neighbour)
    }
}
