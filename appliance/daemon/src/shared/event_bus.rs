//! Delivers events to subscribers: the flow log, `picket monitor` and `picket capture`.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use picket_control::reports::{Event, EventKind, Filter};

use crate::lock::lock;

/// The length of each subscriber's queue.
const QUEUE: usize = 8192;

/// A set of event kinds. One more bit asks for the frames that were dropped or audited.
#[derive(Clone, Copy)]
pub struct Topics(u8);

impl Topics {
    pub const FRAMES_AT: usize = EventKind::ALL.len();
    pub const COUNT: usize = Self::FRAMES_AT + 1;
    pub const FRAMES: Self = Self(1 << Self::FRAMES_AT);

    /// An empty list selects every kind.
    pub fn of(kinds: &[EventKind]) -> Self {
        let kinds = if kinds.is_empty() {
            EventKind::ALL
        } else {
            kinds
        };
        Self(kinds.iter().fold(0, |set, kind| set | 1 << *kind as u8))
    }

    #[inline]
    pub fn has(self, topic: usize) -> bool {
        self.0 >> topic & 1 == 1
    }

    #[inline]
    pub fn is_empty(self) -> bool {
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

struct Subscriber {
    interest: Interest,
    queue: SyncSender<Arc<Event>>,
    lost: Arc<AtomicU64>,
}

#[derive(Default)]
pub struct EventBus {
    /// The union of the subscribers' topics. Workers read nothing else here.
    wanted: AtomicU8,
    subscribers: Mutex<Vec<Subscriber>>,
}

impl EventBus {
    #[inline]
    pub fn wanted(&self) -> Topics {
        Topics(self.wanted.load(Relaxed))
    }

    pub fn subscribe(self: &Arc<Self>, interest: Interest) -> Subscription {
        let ((queue, events), lost) = (mpsc::sync_channel(QUEUE), Arc::<AtomicU64>::default());
        self.edit(|subscribers| {
            subscribers.push(Subscriber {
                interest,
                queue,
                lost: lost.clone(),
            });
        });
        Subscription {
            bus: self.clone(),
            events,
            lost,
        }
    }

    /// Ends every subscription. Each still receives the events in its queue.
    pub fn close(&self) {
        self.edit(Vec::clear);
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Subscriber>)) {
        let mut subscribers = lock(&self.subscribers);
        change(&mut subscribers);
        let topics = subscribers
            .iter()
            .map(|subscriber| subscriber.interest.topics.0);
        self.wanted.store(topics.fold(0, |a, b| a | b), Relaxed);
    }

    pub fn publish(&self, topic: usize, event: Event) {
        let event = Arc::new(event);
        for subscriber in &*lock(&self.subscribers) {
            if subscriber.interest.matches(topic, &event)
                && subscriber.queue.try_send(event.clone()).is_err()
            {
                subscriber.lost.fetch_add(1, Relaxed);
            }
        }
    }

    /// Counts events that a worker had no room for. No filter can be applied to those.
    pub fn lose(&self, topic: usize, count: u64) {
        for subscriber in &*lock(&self.subscribers) {
            if subscriber.interest.topics.has(topic) {
                subscriber.lost.fetch_add(count, Relaxed);
            }
        }
    }
}

pub struct Subscription {
    bus: Arc<EventBus>,
    events: Receiver<Arc<Event>>,
    lost: Arc<AtomicU64>,
}

impl Subscription {
    /// Takes the queued events, waiting up to `limit` for the first. `None` once the bus is closed.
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
        let is_other = |subscriber: &Subscriber| !Arc::ptr_eq(&subscriber.lost, &self.lost);
        self.bus.edit(|subscribers| subscribers.retain(is_other));
    }
}
