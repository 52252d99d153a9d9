//! Empties the workers' rings. It polls, so that no worker makes a system call for an event.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use picket_analysis::Citation;
use picket_engine::Verdict;
use picket_xdp::Sleeper;
use rtrb::{Consumer, RingBuffer};

use super::observer::kind_of;
use super::{Feed, Losses, Observer, Seen, Sighting, Snap, Topics};
use crate::flows::SideNames;
use crate::reports::{Connection, Event, EventKind, Excerpt, Usage};
use crate::shift::Shift;

/// With the pause, these bound what a flood can cost a worker while someone listens.
const SIGHTINGS: usize = 4096;
const FRAMES: usize = 1024;
const PAUSE: Duration = Duration::from_millis(50);

struct Rings {
    sightings: Consumer<Sighting>,
    frames: Consumer<(Sighting, Snap)>,
    losses: Arc<Losses>,
}

pub struct Relay {
    feed: Arc<Feed>,
    rings: Vec<Rings>,
}

impl Relay {
    /// With an observer for each worker.
    pub fn new(feed: &Arc<Feed>, workers: usize) -> (Self, Vec<Observer>) {
        let ends = |worker| {
            let (sightings, frames) = (RingBuffer::new(SIGHTINGS), RingBuffer::new(FRAMES));
            let losses = Arc::<Losses>::default();
            let observer = Observer {
                worker,
                feed: feed.clone(),
                sightings: sightings.0,
                frames: frames.0,
                losses: losses.clone(),
            };
            let rings = Rings {
                sightings: sightings.1,
                frames: frames.1,
                losses,
            };
            (rings, observer)
        };
        let ((rings, observers), feed) = ((0..workers).map(ends).unzip(), feed.clone());
        (Self { feed, rings }, observers)
    }

    pub fn run(mut self, sides: &SideNames, shift: &Shift) {
        let mut sleeper = Sleeper::new(&shift.doorbell, []);
        while !shift.is_over() {
            sleeper.sleep(PAUSE);
            for rings in &mut self.rings {
                rings.empty(&self.feed, sides);
            }
        }
    }
}

fn waiting<T>(ring: &mut Consumer<T>) -> impl Iterator<Item = T> {
    ring.read_chunk(ring.slots()).into_iter().flatten()
}

impl Rings {
    fn empty(&mut self, feed: &Feed, sides: &SideNames) {
        for sighting in waiting(&mut self.sightings) {
            let event = describe(&sighting, sides);
            feed.publish(event.event as usize, event);
        }
        for (sighting, snap) in waiting(&mut self.frames) {
            let mut event = describe(&sighting, sides);
            event.frame = Some(Excerpt {
                length: snap.wire_len as u32,
                bytes: snap.bytes[..snap.len].into(),
            });
            feed.publish(Topics::FRAMES_AT, event);
        }
        for (topic, count) in self.losses.iter().enumerate() {
            if count.load(Relaxed) > 0 {
                feed.lose(topic, count.swap(0, Relaxed));
            }
        }
    }
}

fn describe(sighting: &Sighting, sides: &SideNames) -> Event {
    let snapshot = &*sighting.edition.snapshot;
    let mut event = Event::new(EventKind::Closed, SystemTime::now() - sighting.at.elapsed());
    let (rule, from) = match &sighting.what {
        Seen::Verdict(outcome, ends, packet) => {
            event.event = kind_of(outcome.verdict).unwrap_or(EventKind::Opened);
            if let Verdict::Drop(reason) | Verdict::Audit(reason) = outcome.verdict {
                event.reason = Some(reason.as_str().into());
            }
            event.connection = packet.map(|packet| Connection::of_packet(&packet, *ends, snapshot));
            (outcome.rule, ends[0])
        }
        Seen::Closing(flow, ending) => {
            let reason = flow.ended().map_or(ending.as_str(), |why| why.as_str());
            event.reason = Some(reason.into());
            event.connection = Some(Connection::of_flow(flow, snapshot));
            event.usage = Some(Usage::of(flow));
            (flow.review(snapshot).rule, flow.sides()[0])
        }
    };
    event.rule = rule.map(|id| Citation::of(snapshot, id));
    event.side = sides.get(usize::from(from.0)).cloned().unwrap_or_default();
    event
}
