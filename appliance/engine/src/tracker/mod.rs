//! Decides on the packets of the flows that one worker owns.
//!
//! A denial leaves no state.

mod catch_up;
mod records;
mod sweep;

use std::sync::Arc;

use picket_policy::Snapshot;

use crate::admission::Admission;
use crate::docket::Docket;
use crate::flow::{Flags, Flow, Phase, Record, Slot, Table};
use crate::hash::Hash;
use crate::packet::Body;
use crate::settings::{DenyAction, Mode};
use crate::{
    CloseReason, Counters, DropReason, ForwardReason, FrameResult, Packet, Settings, Sink, Time,
    control,
};

/// The moment at which a batch is judged.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub snapshot: &'a Snapshot,
    pub time: Time,
    pub seconds: u32,
}

pub struct Tracker {
    pub table: Table,
    settings: Arc<Settings>,
    counters: Arc<Counters>,
    /// Seconds, by [`Phase`].
    timeouts: [u32; Phase::ALL.len()],
    sweep: sweep::Progress,
    /// Its flows are copies, which the sweep leaves to another box to judge.
    pub is_standby: bool,
    /// A packet has had its flow judged again, so the next ones are likely to need it too.
    pub is_catching_up: bool,
    docket: Docket,
}

impl Tracker {
    pub fn new(table: Table, settings: Arc<Settings>, counters: Arc<Counters>) -> Self {
        Self {
            table,
            timeouts: std::array::from_fn(|at| Phase::ALL[at].timeout(&settings.timeouts)),
            settings,
            counters,
            sweep: sweep::Progress::default(),
            is_standby: false,
            is_catching_up: false,
            docket: Docket::new(),
        }
    }

    /// Forwards `packet` if it simply continues the flow in `slot`. Otherwise it changes nothing.
    #[inline(always)]
    pub fn advance(&mut self, slot: Slot, packet: &Packet, bytes: usize, at: &Moment<'_>) -> bool {
        let flow = &mut self.table[slot];
        let continues = flow.key == packet.key
            && flow.generation == at.snapshot.generation()
            && at.seconds.wrapping_sub(flow.last_seen) <= self.timeouts[flow.phase as usize]
            && flow.advance(packet, at.seconds);
        if continues {
            flow.count(packet.sender, bytes, at.seconds);
        }
        continues
    }

    /// Decides on any packet whose flow, in `slot` if it has one, belongs to this worker.
    pub fn decide<F>(
        &mut self,
        (slot, hash): (Option<Slot>, Hash),
        packet: &Packet,
        bytes: usize,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        let slot = slot.filter(|slot| !self.expire(*slot, at.seconds, sink));
        if let Body::Error { .. } = packet.body {
            return self.related(slot, packet, at, sink);
        }
        match slot {
            None if control::passes(packet, &self.settings.control, at.snapshot) => {
                ForwardReason::Control.into()
            }
            None => self.open(None, hash, packet, bytes, at, sink),
            Some(slot) => {
                let audited = self.catch_up(slot, at, sink);
                if self.starts_over(slot, packet) {
                    return self.open(Some(slot), hash, packet, bytes, at, sink);
                }
                if self.table[slot].is_contested_by(packet)
                    && let Some(denial) = self.turn_round(slot, at, sink)
                {
                    return denial;
                }
                if self.is_auditing() && self.may_be_backwards(slot, packet, at) {
                    self.turn_round(slot, at, sink);
                }
                let outcome = self.follow(slot, packet, bytes, at);
                audited.unwrap_or(outcome)
            }
        }
    }

    /// Whether `packet` begins a new connection on the ports of an old one.
    fn starts_over(&self, slot: Slot, packet: &Packet) -> bool {
        let flow = &self.table[slot];
        let is_over = flow.ended.is_some() || flow.phase.is_finished();
        match packet.body {
            Body::Tcp(segment) => is_over && segment.flags == Flags::SYN,
            Body::Sctp(chunks) if chunks.is_init() => is_over,
            _ => {
                flow.ended.is_some()
                    && packet.sender == flow.opener
                    && self.can_open(packet).is_ok()
            }
        }
    }

    /// Whether `packet` is the first from what may be the real opener of a flow that only audit mode
    /// has let in. Enforcement would have kept no such flow, and judged this packet as an opening.
    #[cold]
    fn may_be_backwards(&self, slot: Slot, packet: &Packet, at: Moment<'_>) -> bool {
        let flow = &self.table[slot];
        let admission =
            || Admission::of(&flow.key, flow.opener, at.snapshot, &self.settings, |_| {});
        flow.is_first_from_likelier_client(packet)
            && self.can_open(packet).is_ok()
            && !admission().outcome.verdict.forwards()
    }

    /// Puts a flow to policy as opened by its other end, and makes it so unless that is denied.
    #[cold]
    fn turn_round<F>(
        &mut self,
        slot: Slot,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        let flow = &self.table[slot];
        let hit = |rule| sink.rule_hit(rule);
        let admission = Admission::of(
            &flow.key,
            flow.opener.other(),
            at.snapshot,
            &self.settings,
            hit,
        );
        if !admission.outcome.verdict.forwards() {
            return Some(admission.outcome);
        }
        self.table.refile(slot, |flow| {
            flow.swap_roles();
            (flow.tokens, flow.account) = (admission.tokens, admission.account);
        });
        None
    }

    fn follow(&mut self, slot: Slot, packet: &Packet, bytes: usize, at: Moment<'_>) -> FrameResult {
        let flow = &mut self.table[slot];
        if let Some(reason) = flow.ended {
            let reject = self.settings.enforcement.deny == DenyAction::Reject;
            return FrameResult {
                reject,
                ..reason.into()
            };
        }
        match flow.update(packet, at.seconds) {
            Ok(phase) => {
                flow.count(packet.sender, bytes, at.seconds);
                self.table.set_phase(slot, phase);
                ForwardReason::Tracked.into()
            }
            Err(reason) => reason.into(),
        }
    }

    #[inline]
    fn is_loose(&self, packet: &Packet) -> bool {
        let mut ranges = self.settings.tcp.loose.iter();
        ranges.any(|range| {
            packet
                .addresses()
                .iter()
                .any(|address| range.contains(*address))
        })
    }

    #[inline]
    fn can_open(&self, packet: &Packet) -> Result<(), DropReason> {
        let can = match packet.body {
            Body::Tcp(segment) => match segment.flags {
                Flags::SYN => true,
                Flags::ACK if self.settings.tcp.pickup => true,
                Flags::SYN_ACK => false,
                flags if flags.is_possible() => self.is_loose(packet),
                _ => return Err(DropReason::TcpFlags),
            },
            Body::Sctp(chunks) => chunks.can_open(),
            Body::Query { is_reply, .. } => !is_reply,
            _ => true,
        };
        can.then_some(()).ok_or(DropReason::NoFlow)
    }

    /// Judges a packet, by itself, as the first of a flow.
    fn open<F>(
        &mut self,
        old: Option<Slot>,
        hash: Hash,
        packet: &Packet,
        bytes: usize,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        if let Err(reason) = self.can_open(packet) {
            let source = at
                .snapshot
                .locate(packet.source().ip(), packet.key.side(packet.sender));
            return if source.is_elsewhere() {
                DropReason::Spoofed
            } else {
                reason
            }
            .into();
        }
        let admission = Admission::of(
            &packet.key,
            packet.sender,
            at.snapshot,
            &self.settings,
            |rule| sink.rule_hit(rule),
        );
        self.admit((old, hash), packet, bytes, admission, at, sink)
    }

    /// Whether a packet that has no flow is to be put to policy.
    #[inline]
    pub fn is_opening(&self, packet: &Packet, at: Moment<'_>) -> bool {
        !matches!(packet.body, Body::Error { .. })
            && self.can_open(packet).is_ok()
            && !control::passes(packet, &self.settings.control, at.snapshot)
    }

    /// Acts on what policy said of a flow's first packet. An allowed flow replaces `old`.
    #[inline]
    pub fn admit<F>(
        &mut self,
        (old, hash): (Option<Slot>, Hash),
        packet: &Packet,
        bytes: usize,
        admission: Admission,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        if !admission.outcome.verdict.forwards() && !self.is_auditing() {
            return admission.outcome;
        }
        if let Some(old) = old {
            self.remove(old, CloseReason::Replaced, at.seconds, sink);
        }
        let mut flow = Flow::new(packet, self.is_loose(packet), at.seconds);
        (flow.generation, flow.tokens, flow.account) = (
            at.snapshot.generation(),
            admission.tokens,
            admission.account,
        );
        if old.is_some() {
            flow.note_reuse();
        }
        flow.count(packet.sender, bytes, at.seconds);
        match self.insert(flow, hash, at.seconds, sink) {
            Ok(_) => {
                self.counters.flows_opened.add(1);
                admission.outcome
            }
            Err(reason) => reason.into(),
        }
    }

    #[inline]
    fn insert<F>(
        &mut self,
        flow: Flow,
        hash: Hash,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Result<Slot, DropReason> {
        if let Some(victim) = self.table.victim(flow.account)? {
            self.remove(victim, CloseReason::Evicted, now, sink);
            self.counters.flows_evicted.add(1);
        }
        Ok(self.table.insert(flow, hash))
    }

    /// An ICMP error. Its sender may be any router on the way, even one in a pod range.
    fn related<F>(
        &mut self,
        slot: Option<Slot>,
        error: &Packet,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        let reporter = at
            .snapshot
            .locate(error.source().ip(), error.key.side(error.sender));
        if reporter.is_elsewhere() {
            return DropReason::Spoofed.into();
        }
        let refusal = match slot {
            Some(slot) => {
                self.catch_up(slot, at, sink);
                self.table[slot].ended
            }
            None if control::is_about_untracked(error, &reporter, &self.settings, at.snapshot) => {
                None
            }
            None => Some(DropReason::NoFlow),
        };
        refusal.map_or(ForwardReason::Related.into(), FrameResult::from)
    }

    fn is_auditing(&self) -> bool {
        self.settings.enforcement.mode == Mode::Audit
    }

    fn end<F>(&mut self, slot: Slot, reason: DropReason, now: u32, sink: &mut impl Sink<F>) {
        let flow = &mut self.table[slot];
        (flow.ended, flow.generation, flow.last_seen) = (Some(reason), 0, now);
        sink.flow_closed(&Record::of(flow, now), CloseReason::Cut);
        self.table.changed.insert(slot);
        self.counters.flows_revoked.add(1);
    }

    fn is_due(&self, flow: &Flow, now: u32) -> bool {
        let mut timeout = self.timeouts[flow.phase as usize];
        if flow.ended.is_some() {
            timeout = timeout.min(self.settings.timeouts.revoked.0);
        }
        now.saturating_sub(flow.last_seen) > timeout
    }

    /// Removes the flow in `slot` if it has idled too long, and says whether it did.
    fn expire<F>(&mut self, slot: Slot, now: u32, sink: &mut impl Sink<F>) -> bool {
        let is_due = self.is_due(&self.table[slot], now);
        if is_due {
            self.remove(slot, CloseReason::Expired, now, sink);
            self.counters.flows_expired.add(1);
        }
        is_due
    }

    #[inline]
    fn remove<F>(&mut self, slot: Slot, ending: CloseReason, now: u32, sink: &mut impl Sink<F>) {
        if self.table[slot].ended.is_none() {
            sink.flow_closed(&Record::of(&self.table[slot], now), ending);
        }
        self.table.remove(slot);
    }
}
