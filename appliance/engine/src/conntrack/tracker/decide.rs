//! Gives each packet its verdict.

use super::state::{Context, Due, Tracker};
use crate::conntrack::admission::{Admission, Inspection};
use crate::conntrack::control;
use crate::conntrack::hash::Hash;
use crate::conntrack::index::Slot;
use crate::conntrack::streams::UNREAD;
use crate::wire::{Body, Flags};
use crate::{DropReason, ForwardReason, FrameResult, Packet, Sink};

impl Tracker {
    /// The fast path: counts `packet` and returns true if it simply continues the flow in `slot`.
    /// Otherwise it changes nothing.
    #[inline(always)]
    pub fn advance(&mut self, slot: Slot, packet: &Packet, bytes: usize, cx: &Context<'_>) -> bool {
        let flow = &mut self.table[slot];
        let continues = flow.key == packet.key
            && flow.generation == cx.snapshot.generation()
            && cx.seconds.wrapping_sub(flow.last_seen) <= self.timeouts[flow.phase as usize]
            && flow.advance(packet, cx.seconds);
        if continues {
            flow.count(packet.sender, bytes, cx.seconds);
        }
        continues
    }

    /// Decides any packet whose flow belongs to this worker. `slot` holds the flow, if it exists.
    pub fn decide<F>(
        &mut self,
        (slot, hash): (Option<Slot>, Hash),
        packet: &Packet,
        bytes: usize,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        let slot = slot.filter(|slot| !self.expire(*slot, cx.seconds, sink));
        if let Body::Error { .. } = packet.body {
            return self.related(slot, packet, cx, sink);
        }
        match slot {
            None if control::passes(packet, &self.settings.control, cx.snapshot) => {
                ForwardReason::Control.into()
            }
            None => match self.find_tombstone(packet, cx.seconds) {
                Some(reason) => self.drop_as_cut(reason),
                None => self.open(None, hash, packet, bytes, cx, sink),
            },
            Some(slot) => {
                let audited = self.reevaluate(slot, cx, sink);
                if self.is_new_connection(slot, packet) {
                    return self.open(Some(slot), hash, packet, bytes, cx, sink);
                }
                if let Some(denial) = self.denied_restart(slot, packet, cx) {
                    return denial;
                }
                let flow = &self.table[slot];
                if flow.ended.is_none()
                    && flow.is_reopened_by_server(packet)
                    && let Some(denial) = self.reverse_flow(slot, packet, cx, sink)
                {
                    return denial;
                }
                if self.is_auditing() && self.may_be_reversed(slot, packet, cx) {
                    self.reverse_flow(slot, packet, cx, sink);
                }
                if self.table[slot].involves_inspection() {
                    return self.defer_to_inspection(Due::Segment(slot));
                }
                let result = self.update_flow(slot, packet, bytes, cx);
                audited.unwrap_or(result)
            }
        }
    }

    /// Whether `packet` begins a new connection on the ports of an old one.
    fn is_new_connection(&self, slot: Slot, packet: &Packet) -> bool {
        let flow = &self.table[slot];
        let is_over = flow.ended.is_some() || flow.phase.is_finished();
        match packet.body {
            Body::Tcp(segment) if segment.flags == Flags::SYN => is_over,
            // It is picked up, as it would be if its SYN had not been saved.
            Body::Tcp(_) => {
                flow.was_resumed_unanswered()
                    && !is_over
                    && packet.sender == flow.opener
                    && self.can_open(packet).is_ok()
            }
            Body::Sctp(chunks) if chunks.is_init() => is_over,
            _ => {
                flow.ended.is_some()
                    && packet.sender == flow.opener
                    && self.can_open(packet).is_ok()
            }
        }
    }

    /// A flow to a Service may go on while new connections are denied. A SYN or INIT on its ports
    /// could reach another backend, so it must be allowed as a new connection.
    fn denied_restart(&self, slot: Slot, packet: &Packet, cx: Context<'_>) -> Option<FrameResult> {
        let is_opening = match packet.body {
            Body::Tcp(segment) => segment.flags == Flags::SYN,
            Body::Sctp(chunks) => chunks.is_init(),
            _ => false,
        };
        if is_opening && packet.block(cx.snapshot).is_some() {
            return Some(DropReason::Blocked.into());
        }
        let flow = &self.table[slot];
        if !is_opening
            || packet.sender != flow.opener
            || self.table.opened_in(slot) == cx.snapshot.generation()
            || self.is_auditing()
        {
            return None;
        }
        let admission = Admission::of(&flow.key, flow.opener, cx.snapshot, &self.settings, |_| {});
        // A reject could end the connection that is still open.
        let denial = FrameResult {
            reject: false,
            ..admission.result
        };
        (!denial.verdict.forwards()).then_some(denial)
    }

    /// In audit mode, whether the flow may have been picked up from the server's packet and
    /// `packet` is the real client's first. Enforcement would have dropped the server's packet,
    /// kept no flow, and judged `packet` as a new connection. If policy allows that packet for now,
    /// the ports decide, so that narrower rules do not cut the flow later.
    #[cold]
    fn may_be_reversed(&self, slot: Slot, packet: &Packet, cx: Context<'_>) -> bool {
        let flow = &self.table[slot];
        let admission =
            || Admission::of(&flow.key, flow.opener, cx.snapshot, &self.settings, |_| {});
        flow.is_first_from_likelier_client(packet)
            && self.can_open(packet).is_ok()
            && (flow.seems_reversed() || !admission().result.verdict.forwards())
    }

    /// Judges a flow as opened by its other end. If that is allowed, swaps its roles; if not,
    /// returns the denial.
    #[cold]
    fn reverse_flow<F>(
        &mut self,
        slot: Slot,
        packet: &Packet,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        let flow = &self.table[slot];
        let hit = |rule| sink.rule_hit(rule);
        let mut admission = Admission::of(
            &flow.key,
            flow.opener.other(),
            cx.snapshot,
            &self.settings,
            hit,
        );
        admission.deny_if_stale(&flow.key, packet.sender, self.stale_clusters, cx.snapshot);
        if !admission.result.verdict.forwards() {
            return Some(admission.result);
        }
        // An INIT alone does not replace an SCTP association. The COOKIE ECHO that follows does.
        if matches!(packet.body, Body::Sctp(chunks) if chunks.is_init()) {
            return None;
        }
        let mut reversed = *flow;
        reversed.swap_roles();
        (reversed.tokens, reversed.account) = (admission.tokens, admission.account);
        if !self.may_pin(&reversed, cx.snapshot) {
            return Some(DropReason::Quota.into());
        }
        if reversed.side() != flow.side()
            && let Err(reason) = self.make_room(&reversed, Some(slot), cx.seconds, sink)
        {
            return Some(reason.into());
        }
        self.table.modify(slot, |flow| *flow = reversed);
        self.table.set_opened_in(slot, cx.snapshot.generation());
        self.update_meter(slot, cx.snapshot);
        let is_inspected = admission.inspection == Inspection::Needed;
        let generation = if is_inspected {
            UNREAD
        } else {
            cx.snapshot.generation()
        };
        self.table.stop_inspecting(slot, generation);
        None
    }

    pub(super) fn update_flow(
        &mut self,
        slot: Slot,
        packet: &Packet,
        bytes: usize,
        cx: Context<'_>,
    ) -> FrameResult {
        let flow = &mut self.table[slot];
        if let Some(reason) = flow.ended {
            return self.drop_as_cut(reason);
        }
        let phase = match flow.update(packet, cx.seconds) {
            Ok(phase) => phase,
            Err(reason) => return reason.into(),
        };
        // Without this, a source could open many flows at once and only then complete them.
        let is_pinning = flow.is_evictable() && !phase.is_evictable();
        if is_pinning && !self.may_pin(&self.table[slot], cx.snapshot) {
            return DropReason::Quota.into();
        }
        self.table[slot].count(packet.sender, bytes, cx.seconds);
        self.table.set_phase(slot, phase);
        ForwardReason::Tracked.into()
    }

    /// Decides an ICMP error. Any router on the path may send one, even from an address in a pod
    /// range.
    fn related<F>(
        &mut self,
        slot: Option<Slot>,
        error: &Packet,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        let reporter = cx
            .snapshot
            .locate(error.source().ip(), error.key.side(error.sender));
        if reporter.is_elsewhere() {
            return DropReason::Spoofed.into();
        }
        if error.block(cx.snapshot).is_some() {
            return DropReason::Blocked.into();
        }
        let refusal = match slot {
            Some(slot) => {
                self.reevaluate(slot, cx, sink);
                self.table[slot].ended
            }
            None if control::quotes_untracked_traffic(
                error,
                &reporter,
                &self.settings,
                cx.snapshot,
            ) =>
            {
                None
            }
            None => Some(DropReason::NoFlow),
        };
        refusal.map_or(ForwardReason::Related.into(), FrameResult::from)
    }
}
