//! The one way out of a worker: every frame is counted here and given to the sink.

use std::sync::Arc;

use crate::answer::is_answerable;
use crate::settings::{Enforcement, Mode};
use crate::{Arrival, Counters, Frame, FrameResult, Packet, RateLimit, Sink, Time};

pub struct Settler {
    pub counters: Arc<Counters>,
    is_auditing: bool,
    rejects: RateLimit,
}

impl Settler {
    pub fn new(settings: &Enforcement, workers: usize, counters: Arc<Counters>) -> Self {
        let per_second = settings.rejects_per_second.0.div_ceil(workers) as u64;
        Self {
            counters,
            is_auditing: settings.mode == Mode::Audit,
            rejects: RateLimit::new(per_second),
        }
    }

    /// Settles a frame whose outcome is final.
    #[inline(always)]
    pub fn give<F: Frame>(
        &self,
        arrival: Arrival<F>,
        mut outcome: FrameResult,
        packet: &Packet,
        sink: &mut impl Sink<F>,
    ) {
        if outcome.verdict.forwards()
            && let Some(reason) = sink.forwarding_error(&arrival, outcome.verdict, packet)
        {
            outcome = reason.into();
        }
        let counters = &*self.counters;
        counters.count(arrival.from, outcome.verdict, arrival.frame.wire_len());
        if packet.is_tunnelled() {
            counters.tunnelled_packets.add(1);
        }
        if packet.is_opaque && outcome.verdict.forwards() {
            counters.opaque_packets.add(1);
        }
        sink.emit(
            arrival,
            outcome,
            Some(packet).filter(|packet| packet.is_ip()),
        );
    }

    /// Applies audit mode and the limit on rejects, then settles the frame.
    pub fn settle<F: Frame>(
        &mut self,
        arrival: Arrival<F>,
        mut outcome: FrameResult,
        packet: &Packet,
        now: Time,
        sink: &mut impl Sink<F>,
    ) {
        if self.is_auditing {
            outcome = outcome.audited();
        }
        outcome.reject = outcome.reject && is_answerable(arrival.frame.bytes(), packet);
        if outcome.reject {
            outcome.reject = self.rejects.take(now);
            match outcome.reject {
                true => self.counters.rejects_sent.add(1),
                false => self.counters.rejects_suppressed.add(1),
            }
        }
        self.give(arrival, outcome, packet, sink);
    }
}
