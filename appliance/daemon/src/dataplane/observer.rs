//! A worker's end of the event rings. Packets of tracked flows produce no events. While there is no
//! subscriber, any other packet costs one comparison.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use picket_control::reports::EventKind;
use picket_engine::{
    Arrival, CloseReason, Direction, DropReason, FlowView, ForwardReason, Frame, FrameResult,
    Packet, Record, RequestSummary, Sink, Verdict,
};
use picket_policy::{RuleId, Side};

use crate::shared::{
    ActivePolicy, EventBus, EventProducer, FrameHead, Losses, Observation, RawEvent, Topics,
    kind_of,
};

pub struct Observer {
    pub worker: usize,
    pub bus: Arc<EventBus>,
    pub events: EventProducer<RawEvent>,
    pub frames: EventProducer<(RawEvent, FrameHead)>,
    pub losses: Arc<Losses>,
}

impl Observer {
    /// Wraps `sink` for one round, to record events for the frames that pass through it.
    #[inline]
    pub fn watch<'a, S>(
        &'a mut self,
        sink: &'a mut S,
        active: &'a Arc<ActivePolicy>,
        now: Instant,
    ) -> Observed<'a, S> {
        Observed {
            wanted: self.bus.wanted(),
            has_reported_request: false,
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
    /// The next frame has had its event, as a denied request.
    has_reported_request: bool,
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
    #[inline(never)]
    fn record(&mut self, kind: EventKind, side: Side, what: impl FnOnce() -> Observation) {
        let event = || RawEvent::new(self.now, self.active, what());
        if self.wanted.has(kind as usize) && !self.observer.events.push(side, event) {
            self.observer.losses[kind as usize].fetch_add(1, Relaxed);
        }
    }

    #[inline(never)]
    fn record_frame<F: Frame>(
        &mut self,
        arrival: &Arrival<F>,
        result: FrameResult,
        packet: Option<&Packet>,
    ) {
        let Some(kind) = kind_of(result.verdict) else {
            return;
        };
        let what = || Observation::Verdict(result, [arrival.from, arrival.to], packet.copied());
        if !std::mem::take(&mut self.has_reported_request) {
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
        if result.verdict != Verdict::Forward(ForwardReason::Tracked) && !self.wanted.is_empty() {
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
        self.sink.forwarding_error(arrival, verdict, packet)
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
        self.record(EventKind::Audited, sides[0], || {
            Observation::Verdict(result, sides, Some(*packet))
        });
    }

    fn flow_opened(&mut self, _: FlowView<'_>, _: FrameResult) {}

    fn flow_imported(&mut self, _: FlowView<'_>) {}

    fn flow_removed(&mut self, _: FlowView<'_>) {}

    #[inline]
    fn flow_closed(&mut self, flow: &Record, close_reason: CloseReason) {
        if !self.wanted.is_empty() {
            self.record(EventKind::Closed, flow.sides()[0], || {
                Observation::Closing(*flow, close_reason)
            });
        }
    }
}
