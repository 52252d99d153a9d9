//! Empties the workers' rings. It polls, so that no worker makes a system call for an event.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use picket_engine::Verdict;
use picket_policy::Citation;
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
            self.pass_on(sides);
        }
    }

    fn pass_on(&mut self, sides: &SideNames) {
        let (now, wall) = (Instant::now(), SystemTime::now());
        let describe = |seen: &Sighting| describe(seen, wall - (now - seen.at), sides);

        let sightings = self.rings.iter_mut().map(|rings| &mut rings.sightings);
        for sighting in oldest_first(sightings, now, |sighting| sighting.at) {
            let event = describe(&sighting);
            self.feed.publish(event.event as usize, event);
        }
        let frames = self.rings.iter_mut().map(|rings| &mut rings.frames);
        for (sighting, snap) in oldest_first(frames, now, |(sighting, _)| sighting.at) {
            let mut event = describe(&sighting);
            event.frame = Some(Excerpt {
                length: snap.wire_len as u32,
                bytes: snap.bytes[..snap.len].into(),
            });
            self.feed.publish(Topics::FRAMES_AT, event);
        }
        for rings in &self.rings {
            for (topic, count) in rings.losses.iter().enumerate() {
                if count.load(Relaxed) > 0 {
                    self.feed.lose(topic, count.swap(0, Relaxed));
                }
            }
        }
    }
}

/// Takes what happened up to `until`. Anything later stays, since a ring that was read before it
/// may have gained something older by then.
fn oldest_first<'a, T: 'a>(
    rings: impl Iterator<Item = &'a mut Consumer<T>>,
    until: Instant,
    at: impl Fn(&T) -> Instant,
) -> Vec<T> {
    let mut taken = Vec::new();
    for ring in rings {
        while ring.peek().is_ok_and(|item| at(item) <= until) {
            taken.extend(ring.pop());
        }
    }
    // Stable, because everything that a worker sees in one round has the same time.
    taken.sort_by_key(at);
    taken
}

fn describe(sighting: &Sighting, time: SystemTime, sides: &SideNames) -> Event {
    let snapshot = &*sighting.edition.snapshot;
    let mut event = Event::new(EventKind::Closed, time);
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
            (flow.reevaluate(snapshot).rule, flow.sides()[0])
        }
    };
    event.rule = rule.map(|id| Citation::of(snapshot, id));
    event.side = sides.get(usize::from(from.0)).cloned().unwrap_or_default();
    event
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_are_merged_by_time_and_later_events_wait() {
        let start = Instant::now();
        let second = |number| start + Duration::from_secs(number);
        let mut rings = [
            &[(1, 'a'), (3, 'd'), (3, 'c'), (6, 'g')][..],
            &[(2, 'b'), (4, 'e'), (5, 'f')],
        ]
        .map(|events| {
            let (mut producer, consumer) = RingBuffer::new(events.len());
            for &(number, name) in events {
                producer.push((second(number), name)).unwrap();
            }
            consumer
        });
        let mut names_until = |number| -> String {
            let events = oldest_first(rings.iter_mut(), second(number), |event| event.0);
            events.iter().map(|event| event.1).collect()
        };
        assert_eq!(names_until(4), "abdce");
        assert_eq!(names_until(9), "fg");
    }
}
