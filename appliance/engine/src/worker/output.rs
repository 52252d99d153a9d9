//! Counts every frame that leaves a worker, and passes it to the sink.

use std::sync::Arc;

use picket_policy::{Side, Snapshot};

use crate::settings::{Enforcement, Mode};
use crate::wire::is_rejectable;
use crate::{
    Arrival, Counters, DropReason, Frame, FrameResult, Packet, RateLimit, Sink, Time, Verdict,
};

pub struct Output {
    pub counters: Arc<Counters>,
    pub is_auditing: bool,
    /// Indexed by the side that a reject goes back to.
    rejects: Box<[RateLimit]>,
}

impl Output {
    pub fn new(
        settings: &Enforcement,
        workers: usize,
        sides: usize,
        counters: Arc<Counters>,
    ) -> Self {
        let per_second = settings.rejects_per_second.0.div_ceil(workers) as u64;
        Self {
            counters,
            is_auditing: settings.mode == Mode::Audit,
            rejects: (0..sides).map(|_| RateLimit::new(per_second)).collect(),
        }
    }

    /// Emits a frame without applying audit mode or the limit on rejects.
    #[inline(always)]
    pub fn emit_as_is<F: Frame>(
        &self,
        arrival: Arrival<F>,
        mut result: FrameResult,
        packet: &Packet,
        sink: &mut impl Sink<F>,
    ) {
        if result.verdict.forwards()
            && let Some(reason) = sink.forwarding_error(&arrival, result.verdict, packet)
        {
            result = reason.into();
        }
        let counters = &*self.counters;
        counters.count(arrival.from, result.verdict, arrival.frame.wire_len());
        if packet.is_tunnelled() {
            counters.tunnelled_packets.add(1);
        }
        if packet.is_opaque && result.verdict.forwards() {
            counters.opaque_packets.add(1);
        }
        sink.emit(
            arrival,
            result,
            Some(packet).filter(|packet| packet.is_ip()),
        );
    }

    /// Applies audit mode and the limit on rejects, then emits the frame. Audit mode forwards no
    /// packet that `snapshot` blocks, whatever else is wrong with it.
    pub fn emit<F: Frame>(
        &mut self,
        arrival: Arrival<F>,
        mut result: FrameResult,
        packet: &Packet,
        (now, snapshot): (Time, Option<&Snapshot>),
        sink: &mut impl Sink<F>,
    ) {
        if self.is_auditing {
            let is_blocked = !result.verdict.forwards()
                && snapshot.is_some_and(|snapshot| packet.block(snapshot).is_some());
            if is_blocked {
                result.verdict = Verdict::Drop(DropReason::Blocked);
                result.rule = None;
            }
            result = result.audited();
        }
        result.reject = result.reject
            && is_rejectable(arrival.frame.bytes(), packet)
            && self.may_reject(arrival.from, now);
        self.emit_as_is(arrival, result, packet, sink);
    }

    /// Whether one more reject may go back to `side`. Counts it either way.
    pub fn may_reject(&mut self, side: Side, now: Time) -> bool {
        let limit = self.rejects.get_mut(usize::from(side.0));
        let may = limit.is_some_and(|limit| limit.take(now));
        match may {
            true => self.counters.rejects_sent.add(1),
            false => self.counters.rejects_suppressed.add(1),
        }
        may
    }
}
