//! Empties the workers' rings and tallies. It polls, so that no worker makes a system call for an event.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use picket_control::SideNames;
use picket_control::reports::{Connection, Event, EventKind, Excerpt, Usage};
use picket_engine::{DropReason, Setup, Verdict};
use picket_policy::{Citation, Side};
use picket_traffic::Recorder;
use picket_xdp::Sleeper;

use crate::dataplane::Observer;
use crate::shared::{
    EventBus, EventConsumer, FrameHead, Losses, Observation, RawEvent, StopSignal, Topics,
    event_ring, kind_of,
};

/// A worker records at most this many events and frames for each pause, which bounds the cost of a
/// flood while there is a subscriber.
const EVENTS: usize = 4096;
const FRAMES: usize = 1024;
const PAUSE: Duration = Duration::from_millis(50);

struct Rings {
    events: EventConsumer<RawEvent>,
    /// Those of denials, and those that were forwarded.
    frames: [EventConsumer<(RawEvent, FrameHead)>; 2],
    losses: Arc<Losses>,
}

pub struct EventDispatcher<'a> {
    recorder: Option<&'a Recorder>,
    bus: Arc<EventBus>,
    rings: Vec<Rings>,
}

impl<'a> EventDispatcher<'a> {
    /// With an observer for each worker.
    pub fn new(
        bus: &Arc<EventBus>,
        recorder: Option<&'a Recorder>,
        setup: &Setup,
    ) -> (Self, Vec<Observer>) {
        let counters = recorder.map(|it| it.counters(setup.workers, setup.flows_per_worker()));
        let mut counters = counters.into_iter().flatten();
        let ends = |worker| {
            let events = event_ring(EVENTS, bus.sides());
            let [denied, forwarded] = [(); 2].map(|()| event_ring(FRAMES, bus.sides()));
            let losses = Arc::<Losses>::default();
            let observer = Observer {
                worker,
                is_routed: true,
                bus: bus.clone(),
                events: events.0,
                frames: denied.0,
                forwarded: forwarded.0,
                counter: counters.next(),
                losses: losses.clone(),
            };
            let rings = Rings {
                events: events.1,
                frames: [denied.1, forwarded.1],
                losses,
            };
            (rings, observer)
        };
        let ((rings, observers), bus) = ((0..setup.workers).map(ends).unzip(), bus.clone());
        (
            Self {
                recorder,
                bus,
                rings,
            },
            observers,
        )
    }

    pub fn run(mut self, sides: &SideNames, stop: &StopSignal) {
        let mut sleeper = Sleeper::new(&stop.doorbell, []);
        while !stop.is_set() {
            sleeper.sleep(PAUSE);
            self.dispatch(sides);
            self.recorder.inspect(|recorder| recorder.collect());
        }
    }

    fn dispatch(&mut self, sides: &SideNames) {
        let (now, wall) = (Instant::now(), SystemTime::now());
        let describe = |seen: &RawEvent| describe(seen, wall - (now - seen.at), sides);

        let events = self.rings.iter_mut().map(|rings| &mut rings.events);
        for (side, raw) in oldest_first(events, now, |raw| raw.at) {
            let event = describe(&raw);
            self.recorder
                .inspect(|it| it.add_event(side, &event, &raw.active.snapshot));
            self.bus.publish(event.event as usize, side, event, || ());
        }
        let frames = self.rings.iter_mut().flat_map(|rings| &mut rings.frames);
        for (side, (raw, head)) in oldest_first(frames, now, |(raw, _)| raw.at) {
            let mut event = describe(&raw);
            event.frame = Some(Excerpt {
                length: head.wire_len as u32,
                bytes: head.bytes[..head.len].into(),
            });
            match &raw.what {
                Observation::Verdict(result, _, packet) if !event.event.is_denial() => {
                    (event.event, event.reason) =
                        (EventKind::Forwarded, Some(result.verdict.reason().into()));
                    let skip_flow = || packet.iter().for_each(|it| self.bus.unwanted.insert(it));
                    self.bus
                        .publish(Topics::FORWARDED_AT, side, event, skip_flow);
                }
                _ => self.bus.publish(Topics::FRAMES_AT, side, event, || ()),
            }
        }
        for rings in &self.rings {
            for (topic, count) in rings.losses.iter().enumerate() {
                if count.load(Relaxed) > 0 {
                    let count = count.swap(0, Relaxed);
                    self.bus.lose(topic, count);
                    if let Some((recorder, &kind)) =
                        self.recorder.zip(EventKind::VERDICTS.get(topic))
                    {
                        recorder.lose_events(kind, count);
                    }
                }
            }
        }
    }
}

/// Takes the events up to `until`. Later ones stay, since a ring that was read earlier may receive
/// an older event meanwhile.
fn oldest_first<'a, T: 'a>(
    rings: impl Iterator<Item = &'a mut EventConsumer<T>>,
    until: Instant,
    at: impl Fn(&T) -> Instant,
) -> Vec<(Side, T)> {
    let mut taken = Vec::new();
    for ring in rings {
        taken.extend(std::iter::from_fn(|| ring.pop_if(|item| at(item) <= until)));
    }
    // Stable, because everything that a worker sees in one round has the same time.
    taken.sort_by_key(|(_, item)| at(item));
    taken
}

fn describe(raw: &RawEvent, time: SystemTime, sides: &SideNames) -> Event {
    let snapshot = &*raw.active.snapshot;
    let mut event = Event::new(EventKind::Closed, time);
    let (rule, from) = match &raw.what {
        Observation::Verdict(result, ends, packet) => {
            event.event = kind_of(result.verdict).unwrap_or(EventKind::Opened);
            if let Verdict::Drop(reason) | Verdict::Audit(reason) = result.verdict {
                event.reason = Some(reason.as_str().into());
            }
            if result.verdict == Verdict::Drop(DropReason::Blocked) {
                event.block = packet.and_then(|packet| packet.block(snapshot)).cloned();
            }
            event.connection = packet.map(|packet| Connection::of_packet(&packet, *ends, snapshot));
            (result.rule, ends[0])
        }
        Observation::Request(result, ends, packet, request) => {
            event.event = kind_of(result.verdict).unwrap_or(EventKind::Dropped);
            event.reason = Some(result.verdict.reason().into());
            event.connection = Some(Connection::of_packet(packet, *ends, snapshot));
            event.request = Some(request.describe());
            (result.rule, ends[0])
        }
        Observation::Closing(flow, close_reason) => {
            let reason = flow
                .ended()
                .map_or(close_reason.as_str(), |why| why.as_str());
            event.reason = Some(reason.into());
            event.connection = Some(Connection::of_flow(flow, snapshot));
            if flow.ended() == Some(DropReason::Blocked) {
                event.block = flow.block(snapshot, snapshot.blocks()).cloned();
            }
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
            let (mut producer, consumer) = event_ring(events.len(), 1);
            for &(number, name) in events {
                assert!(producer.push(Side(0), || (second(number), name)));
            }
            consumer
        });
        let mut names_until = |number| -> String {
            let events = oldest_first(rings.iter_mut(), second(number), |event| event.0);
            events.iter().map(|(_, event)| event.1).collect()
        };
        assert_eq!(names_until(4), "abdce");
        assert_eq!(names_until(9), "fg");
    }
}
