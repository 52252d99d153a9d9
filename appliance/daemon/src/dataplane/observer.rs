//! A worker's end of the event rings and of the traffic record. Packets of tracked flows cost
//! nothing here, unless a capture wants them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use picket_control::reports::EventKind;
use picket_engine::settings::Mode;
use picket_engine::{
    Arrival, CloseReason, Direction, DropReason, FlowView, ForwardReason, Frame, FrameResult,
    Packet, Record, RequestSummary, Sink, Time, Verdict, Worker,
};
use picket_policy::{RuleId, Side};
use picket_traffic::Counter;

use crate::shared::{
    ActivePolicy, EventBus, EventProducer, FrameHead, Losses, Observation, RawEvent, Topics,
    kind_of,
};

pub struct Observer {
    pub worker: usize,
    /// Whether the inner sink may find a forwarding error.
    pub is_routed: bool,
    pub bus: Arc<EventBus>,
    pub events: EventProducer<RawEvent>,
    pub frames: EventProducer<(RawEvent, FrameHead)>,
    pub forwarded: EventProducer<(RawEvent, FrameHead)>,
    pub losses: Arc<Losses>,
    /// `None` if the record is switched off.
    pub counter: Option<Counter>,
}

impl Observer {
    /// Wraps `sink` for one round, to record events for the frames that pass through it.
    #[inline]
    pub fn watch<'a, S>(
        &'a mut self,
        sink: &'a mut S,
        active: &'a Arc<ActivePolicy>,
        (now, time): (Instant, Time),
    ) -> Observed<'a, S> {
        if let Some(counter) = &mut self.counter {
            counter.begin_round(&active.snapshot, active.mode == Mode::Audit, time);
        }
        let wanted = self.bus.wanted();
        Observed {
            wanted,
            has_reported_request: false,
            checks_forwarded: self.is_routed || wanted.has(Topics::FORWARDED_AT),
            observer: self,
            sink,
            active,
            now,
        }
    }
}

/// A sink that also records events.
pub struct Observed<'a, S> {
    sink: &'a mut S,
    observer: &'a mut Observer,
    active: &'a Arc<ActivePolicy>,
    now: Instant,
    wanted: Topics,
    /// The next frame has been counted and has had its event, as a denied request.
    has_reported_request: bool,
    /// One test covers both reasons to look at a frame that is forwarded, so a wire pays for one.
    checks_forwarded: bool,
}

impl<S> Deref for Observed<'_, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        self.sink
    }
}

impl<S> DerefMut for Observed<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut S {
        self.sink
    }
}

impl<S> Observed<'_, S> {
    /// Goes on counting the bytes of open flows, if that is due. True if there is more to do.
    #[inline]
    pub fn count_flows<F: Frame>(&mut self, engine: &Worker<F>) -> bool {
        (self.observer.counter.as_mut()).is_some_and(|counter| counter.poll(engine))
    }

    /// A subscriber gets every event that the ring has room for. The record alone gets far fewer.
    #[inline(always)]
    fn record(&mut self, kind: EventKind, side: Side, what: impl Fn() -> Observation) {
        let (source, snapshot) = (|| what().source(), &self.active.snapshot);
        let is_wanted = self.wanted.has(kind as usize)
            || (self.observer.counter.as_mut())
                .is_some_and(|counter| counter.wants_event(kind, side, source, snapshot));
        if is_wanted {
            self.push(kind, side, what);
        }
    }

    #[inline(never)]
    fn push(&mut self, kind: EventKind, side: Side, what: impl FnOnce() -> Observation) {
        let event = || RawEvent::new(self.now, self.active, what());
        if !self.observer.events.push(side, event) {
            self.observer.losses[kind as usize].fetch_add(1, Relaxed);
        }
    }

    #[cold]
    fn capture<F: Frame>(&mut self, arrival: &Arrival<F>, verdict: Verdict, packet: &Packet) {
        let packet = Some(*packet).filter(Packet::is_ip);
        if packet.is_some_and(|packet| self.observer.bus.unwanted.contains(&packet)) {
            return;
        }
        let what = Observation::Verdict(verdict.into(), [arrival.from, arrival.to], packet);
        let event = || {
            (
                RawEvent::new(self.now, self.active, what),
                FrameHead::of(&arrival.frame),
            )
        };
        if !self.observer.forwarded.push(arrival.from, event) {
            self.observer.losses[Topics::FORWARDED_AT].fetch_add(1, Relaxed);
        }
    }

    #[inline(never)]
    fn record_frame<F: Frame>(
        &mut self,
        arrival: &Arrival<F>,
        result: FrameResult,
        packet: Option<&Packet>,
    ) {
        let is_reported = std::mem::take(&mut self.has_reported_request);
        if let (Some(counter), Some(packet), false) =
            (&mut self.observer.counter, packet, is_reported)
        {
            counter.frame_judged(packet, result);
        }
        let Some(kind) = kind_of(result.verdict) else {
            return;
        };
        let what = || Observation::Verdict(result, [arrival.from, arrival.to], packet.copied());
        if !is_reported {
            self.record(kind, arrival.from, what);
        }
        let event = || {
            let event = RawEvent::new(self.now, self.active, what());
            (event, FrameHead::of(&arrival.frame))
        };
        if kind != EventKind::Opened
            && self.wanted.has(Topics::FRAMES_AT)
            && !self.observer.frames.push(arrival.from, event)
        {
            self.observer.losses[Topics::FRAMES_AT].fetch_add(1, Relaxed);
        }
    }
}

// A method left to its default would never reach the inner sink.
#[warn(clippy::missing_trait_methods)]
impl<F: Frame, S: Sink<F>> Sink<F> for Observed<'_, S> {
    #[inline(always)]
    fn emit(&mut self, arrival: Arrival<F>, result: FrameResult, packet: Option<&Packet>) {
        if result.verdict != Verdict::Forward(ForwardReason::Tracked) {
            self.record_frame(&arrival, result, packet);
        }
        self.sink.emit(arrival, result, packet);
    }

    #[inline(always)]
    fn forwarding_error(
        &mut self,
        arrival: &Arrival<F>,
        verdict: Verdict,
        packet: &Packet,
    ) -> Option<DropReason> {
        if !self.checks_forwarded {
            return None;
        }
        let error = self.sink.forwarding_error(arrival, verdict, packet);
        if self.wanted.has(Topics::FORWARDED_AT)
            && error.is_none()
            && matches!(verdict, Verdict::Forward(_))
        {
            self.capture(arrival, verdict, packet);
        }
        error
    }

    fn send(&mut self, cause: &Arrival<F>, direction: Direction, frame: &[u8]) {
        self.sink.send(cause, direction, frame);
    }

    #[cold]
    fn request_denied(
        &mut self,
        result: FrameResult,
        sides: [Side; 2],
        packet: &Packet,
        request: &RequestSummary,
    ) {
        self.has_reported_request = true;
        (self.observer.counter.iter_mut()).for_each(|counter| counter.denied(packet, result));
        let kind = kind_of(result.verdict).unwrap_or(EventKind::Dropped);
        self.record(kind, sides[0], || {
            Observation::Request(result, sides, *packet, request.clone())
        });
    }

    #[inline]
    fn wake(&mut self, worker: usize) {
        self.sink.wake(worker);
    }

    #[inline]
    fn rule_hit(&mut self, rule: RuleId) {
        self.active.hit(self.observer.worker, rule);
    }

    fn audited(&mut self, rule: RuleId, sides: [Side; 2], packet: &Packet) {
        let result = FrameResult {
            rule: Some(rule),
            ..Verdict::Audit(DropReason::Policy).into()
        };
        if let Some(counter) = &mut self.observer.counter {
            counter.denied(packet, result);
        }
        self.record(EventKind::Audited, sides[0], || {
            Observation::Verdict(result, sides, Some(*packet))
        });
    }

    #[inline(always)]
    fn flow_opened(&mut self, flow: FlowView<'_>, result: FrameResult) {
        (self.observer.counter.iter_mut()).for_each(|counter| counter.flow_opened(flow, result));
    }

    #[inline(always)]
    fn flow_imported(&mut self, flow: FlowView<'_>) {
        (self.observer.counter.iter_mut()).for_each(|counter| counter.flow_imported(flow));
    }

    #[inline(always)]
    fn flow_removed(&mut self, flow: FlowView<'_>) {
        (self.observer.counter.iter_mut()).for_each(|counter| counter.flow_removed(flow));
    }

    #[inline]
    fn flow_closed(&mut self, flow: &Record, close_reason: CloseReason) {
        self.record(EventKind::Closed, flow.sides()[0], || {
            Observation::Closing(*flow, close_reason)
        });
    }
}
