//! A worker's end of the event rings. A packet of a tracked flow never comes here, and any other
//! costs one test of a byte while nobody listens.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use picket_engine::{
    Arrival, CloseReason, DropReason, ForwardReason, Frame, FrameResult, Packet, Record, Sink,
    Verdict,
};
use picket_policy::RuleId;
use rtrb::Producer;

use super::{Feed, Losses, SNAP_LEN, Seen, Sighting, Snap, Topics};
use crate::reload::Edition;
use crate::reports::EventKind;

pub struct Observer {
    pub(super) worker: usize,
    pub(super) feed: Arc<Feed>,
    pub(super) sightings: Producer<Sighting>,
    pub(super) frames: Producer<(Sighting, Snap)>,
    pub(super) losses: Arc<Losses>,
}

impl Observer {
    /// Watches what is given to `sink` in one round.
    #[inline]
    pub fn watch<'a, S>(
        &'a mut self,
        sink: &'a mut S,
        edition: &'a Arc<Edition>,
        now: Instant,
    ) -> Observed<'a, S> {
        Observed {
            wanted: self.feed.wanted(),
            observer: self,
            sink,
            edition,
            now,
        }
    }
}

/// A sink with its observer. It can be used as the sink itself.
pub struct Observed<'a, S> {
    sink: &'a mut S,
    observer: &'a mut Observer,
    edition: &'a Arc<Edition>,
    now: Instant,
    wanted: Topics,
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
    fn sighting(&self, what: Seen) -> Sighting {
        Sighting {
            at: self.now,
            edition: self.edition.clone(),
            what,
        }
    }

    /// Whether to report on `topic`. It counts a loss if only room is lacking.
    fn admits(&self, topic: usize, is_full: bool) -> bool {
        if self.wanted.has(topic) && is_full {
            self.observer.losses[topic].fetch_add(1, Relaxed);
        }
        self.wanted.has(topic) && !is_full
    }

    #[inline(never)]
    fn report(&mut self, kind: EventKind, what: impl FnOnce() -> Seen) {
        if self.admits(kind as usize, self.observer.sightings.is_full()) {
            let sighting = self.sighting(what());
            let _ = self.observer.sightings.push(sighting);
        }
    }

    #[inline(never)]
    fn note<F: Frame>(
        &mut self,
        arrival: &Arrival<F>,
        outcome: FrameResult,
        packet: Option<&Packet>,
    ) {
        let Some(kind) = kind_of(outcome.verdict) else {
            return;
        };
        let what = || Seen::Verdict(outcome, [arrival.from, arrival.to], packet.copied());
        self.report(kind, what);
        if kind != EventKind::Opened
            && self.admits(Topics::FRAMES_AT, self.observer.frames.is_full())
        {
            let bytes = arrival.frame.bytes();
            let mut snap = Snap {
                wire_len: arrival.frame.wire_len(),
                len: bytes.len().min(SNAP_LEN),
                bytes: [0; SNAP_LEN],
            };
            snap.bytes[..snap.len].copy_from_slice(&bytes[..snap.len]);
            let sighting = self.sighting(what());
            let _ = self.observer.frames.push((sighting, snap));
        }
    }
}

pub(super) fn kind_of(verdict: Verdict) -> Option<EventKind> {
    match verdict {
        Verdict::Forward(ForwardReason::New) => Some(EventKind::Opened),
        Verdict::Forward(_) => None,
        Verdict::Audit(_) => Some(EventKind::Audited),
        Verdict::Drop(_) => Some(EventKind::Dropped),
    }
}

// A method that was left to its default would never reach the sink inside.
#[warn(clippy::missing_trait_methods)]
impl<F: Frame, S: Sink<F>> Sink<F> for Observed<'_, S> {
    #[inline(always)]
    fn emit(&mut self, arrival: Arrival<F>, outcome: FrameResult, packet: Option<&Packet>) {
        if outcome.verdict != Verdict::Forward(ForwardReason::Tracked) && !self.wanted.is_empty() {
            self.note(&arrival, outcome, packet);
        }
        self.sink.emit(arrival, outcome, packet);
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

    #[inline]
    fn wake(&mut self, worker: usize) {
        self.sink.wake(worker);
    }

    #[inline]
    fn rule_hit(&mut self, rule: RuleId) {
        self.edition.hit(self.observer.worker, rule);
    }

    #[inline]
    fn flow_closed(&mut self, flow: &Record, ending: CloseReason) {
        if !self.wanted.is_empty() {
            self.report(EventKind::Closed, || Seen::Closing(*flow, ending));
        }
    }
}
