//! Delivers events to subscribers: the flow log, `picket monitor` and `picket capture`.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use picket_control::reports::{Connection, Event, EventKind, Matcher};
use picket_policy::Side;

use super::shares::Shares;
use super::unwanted_flows::UnwantedFlows;
use crate::lock::lock;

/// The length of each subscriber's queue, in which each side has a share.
const QUEUE: usize = 8192;

/// A set of event kinds. One more bit asks for the frames that were dropped or audited.
#[derive(Clone, Copy)]
pub struct Topics(u8);

impl Topics {
    pub const FRAMES_AT: usize = EventKind::ALL.len();
    pub const COUNT: usize = Self::FRAMES_AT + 1;
    pub const FRAMES: Self = Self(1 << Self::FRAMES_AT);
    pub const FORWARDED_AT: usize = EventKind::Forwarded as usize;
    pub const ALL_FRAMES: Self = Self(Self::FRAMES.0 | 1 << Self::FORWARDED_AT);

    /// An empty list selects every kind.
    pub fn of(kinds: &[EventKind]) -> Self {
        let all = EventKind::VERDICTS.into_iter();
        let chosen = all.filter(|kind| kinds.is_empty() || kinds.contains(kind));
        Self(chosen.fold(0, |set, kind| set | 1 << kind as u8))
    }

    #[inline]
    pub fn has(self, topic: usize) -> bool {
        self.0 >> topic & 1 == 1
    }
}

pub struct Interest {
    pub topics: Topics,
    pub filter: Matcher,
}

impl Interest {
    fn matches(&self, topic: usize, event: &Event) -> bool {
        // A capture of a connection has its replies too.
        let is_reply = |it: &Connection| {
            let (source, destination) = (it.destination.clone(), it.source.clone());
            self.filter.matches(&Connection {
                source,
                destination,
                ..*it
            })
        };
        let matches = |it| self.filter.matches(it) || topic == Topics::FORWARDED_AT && is_reply(it);
        let is_chosen = || event.connection.iter().any(matches);
        self.topics.has(topic) && (self.filter.is_empty() || is_chosen())
    }
}

struct Subscriber {
    interest: Interest,
    queue: SyncSender<(Side, Arc<Event>)>,
    shares: Arc<Shares>,
    lost: Arc<AtomicU64>,
}

pub struct EventBus {
    sides: usize,
    /// The union of the subscribers' topics.
    wanted: AtomicU8,
    pub unwanted: UnwantedFlows,
    subscribers: Mutex<Vec<Subscriber>>,
}

impl EventBus {
    pub fn new(sides: usize) -> Self {
        Self {
            sides,
            wanted: AtomicU8::new(0),
            unwanted: UnwantedFlows::new(),
            subscribers: Mutex::default(),
        }
    }

    pub fn sides(&self) -> usize {
        self.sides
    }

    #[inline]
    pub fn wanted(&self) -> Topics {
        Topics(self.wanted.load(Relaxed))
    }

    pub fn subscribe(self: &Arc<Self>, interest: Interest) -> Subscription {
        let ((queue, events), lost) = (mpsc::sync_channel(QUEUE), Arc::<AtomicU64>::default());
        let shares = Arc::new(Shares::new(QUEUE, self.sides));
        self.edit(|subscribers| {
            subscribers.push(Subscriber {
                interest,
                queue,
                shares: shares.clone(),
                lost: lost.clone(),
            });
        });
        Subscription {
            bus: self.clone(),
            events,
            shares,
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
        self.unwanted.clear();
        let topics = subscribers
            .iter()
            .map(|subscriber| subscriber.interest.topics.0);
        self.wanted.store(topics.fold(0, |a, b| a | b), Relaxed);
    }

    /// `side` is where the frame, or the first frame of the flow, came in. `if_unwanted` is called
    /// if the event is for no subscriber, before any other can subscribe.
    pub fn publish(&self, topic: usize, side: Side, event: Event, if_unwanted: impl FnOnce()) {
        let (event, subscribers, mut is_wanted) = (Arc::new(event), lock(&self.subscribers), false);
        for subscriber in subscribers
            .iter()
            .filter(|it| it.interest.matches(topic, &event))
        {
            is_wanted = true;
            if !(subscriber.shares.take(side.0.into())
                && subscriber.queue.try_send((side, event.clone())).is_ok())
            {
                subscriber.lost.fetch_add(1, Relaxed);
            }
        }
        if !is_wanted {
            if_unwanted();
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
    events: Receiver<(Side, Arc<Event>)>,
    shares: Arc<Shares>,
    lost: Arc<AtomicU64>,
}

impl Subscription {
    /// Takes the queued events, waiting up to `limit` for the first. `None` once the bus is closed.
    pub fn take(&self, limit: Duration) -> Option<Vec<(Side, Arc<Event>)>> {
        let first = match self.events.recv_timeout(limit) {
            Err(RecvTimeoutError::Disconnected) => return None,
            first => first.into_iter(),
        };
        let events = first.chain(self.events.try_iter().take(QUEUE));
        let release = |(side, _): &(Side, _)| self.shares.release(side.0.into());
        Some(events.inspect(release).collect())
    }

    pub fn set_filter(&self, filter: Matcher) {
        let mut subscribers = lock(&self.bus.subscribers);
        let is_own = |it: &&mut Subscriber| Arc::ptr_eq(&it.lost, &self.lost);
        if let Some(subscriber) = subscribers.iter_mut().find(is_own) {
            subscriber.interest.filter = filter;
            if subscriber.interest.topics.has(Topics::FORWARDED_AT) {
                self.bus.unwanted.clear();
            }
        }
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

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_slow_subscriber_gets_the_quiet_sides_events_despite_a_flood() {
        let bus = Arc::new(EventBus::new(2));
        let subscription = bus.subscribe(Interest {
            topics: Topics::of(&[]),
            filter: Matcher::default(),
        });
        let publish = |side| {
            let event = Event::new(EventKind::Dropped, SystemTime::UNIX_EPOCH);
            bus.publish(EventKind::Dropped as usize, Side(side), event, || ());
        };
        for _ in 0..2 {
            (0..QUEUE).for_each(|_| publish(1));
            (0..10).for_each(|_| publish(0));
            let events = subscription.take(Duration::ZERO).unwrap();
            let quiet = events.iter().filter(|(side, _)| *side == Side(0));
            assert_eq!(quiet.count(), 10);
            assert_eq!(subscription.take_losses(), QUEUE as u64 / 4);
        }
    }
}
