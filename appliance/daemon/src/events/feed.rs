//! Who listens, and to what.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::lock;
use crate::reports::{Event, EventKind, Filter};

/// Events that may wait for one listener.
const QUEUE: usize = 8192;

/// A set of kinds of event, and perhaps the frames of those dropped or audited.
#[derive(Clone, Copy)]
pub struct Topics(u8);

impl Topics {
    pub(super) const FRAMES_AT: usize = EventKind::ALL.len();
    pub(super) const COUNT: usize = Self::FRAMES_AT + 1;
    pub const FRAMES: Self = Self(1 << Self::FRAMES_AT);

    /// No kinds stands for all of them.
    pub fn of(kinds: &[EventKind]) -> Self {
        let kinds = if kinds.is_empty() {
            EventKind::ALL
        } else {
            kinds
        };
        Self(kinds.iter().fold(0, |set, kind| set | 1 << *kind as u8))
    }

    #[inline]
    pub(super) fn has(self, topic: usize) -> bool {
        self.0 >> topic & 1 == 1
    }

    #[inline]
    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

pub struct Interest {
    pub topics: Topics,
    pub filter: Filter,
}

impl Interest {
    fn matches(&self, topic: usize, event: &Event) -> bool {
        let is_chosen = || event.connection.iter().any(|c| self.filter.matches(c));
        self.topics.has(topic) && (self.filter.is_empty() || is_chosen())
    }
}

struct Listener {
    interest: Interest,
    queue: SyncSender<Arc<Event>>,
    lost: Arc<AtomicU64>,
}

#[derive(Default)]
pub struct Feed {
    /// All listeners' topics together. It is all that a worker reads.
    wanted: AtomicU8,
    listeners: Mutex<Vec<Listener>>,
}

impl Feed {
    #[inline]
    pub(super) fn wanted(&self) -> Topics {
        Topics(self.wanted.load(Relaxed))
    }

    pub fn subscribe(self: &Arc<Self>, interest: Interest) -> Subscription {
        let ((queue, events), lost) = (mpsc::sync_channel(QUEUE), Arc::<AtomicU64>::default());
        self.edit(|listeners| {
            listeners.push(Listener {
                interest,
                queue,
                lost: lost.clone(),
            });
        });
        Subscription {
            feed: self.clone(),
            events,
            lost,
        }
    }

    /// Ends every subscription, once it has had what is in its queue.
    pub fn close(&self) {
        self.edit(Vec::clear);
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Listener>)) {
        let mut listeners = lock(&self.listeners);
        change(&mut listeners);
        let topics = listeners.iter().map(|listener| listener.interest.topics.0);
        self.wanted.store(topics.fold(0, |a, b| a | b), Relaxed);
    }

    pub(super) fn publish(&self, topic: usize, event: Event) {
        let event = Arc::new(event);
        for listener in &*lock(&self.listeners) {
            if listener.interest.matches(topic, &event)
                && listener.queue.try_send(event.clone()).is_err()
            {
                listener.lost.fetch_add(1, Relaxed);
            }
        }
    }

    /// Counts events that never left their worker, and so met no filter.
    pub(super) fn lose(&self, topic: usize, count: u64) {
        for listener in &*lock(&self.listeners) {
            if listener.interest.topics.has(topic) {
                listener.lost.fetch_add(count, Relaxed);
            }
        }
    }
}

pub struct Subscription {
    feed: Arc<Feed>,
    events: Receiver<Arc<Event>>,
    lost: Arc<AtomicU64>,
}

impl Subscription {
    /// The events that are waiting, after up to `limit` for the first. `None` once the feed is closed.
    pub fn take(&self, limit: Duration) -> Option<Vec<Arc<Event>>> {
        let first = match self.events.recv_timeout(limit) {
            Err(RecvTimeoutError::Disconnected) => return None,
            first => first.into_iter(),
        };
        Some(first.chain(self.events.try_iter().take(QUEUE)).collect())
    }

    /// How many were lost since the last call.
    pub fn take_losses(&self) -> u64 {
        self.lost.swap(0, Relaxed)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let is_other = |listener: &Listener| !Arc::ptr_eq(&listener.lost, &self.lost);
        self.feed.edit(|listeners| listeners.retain(is_other));
    }
}
