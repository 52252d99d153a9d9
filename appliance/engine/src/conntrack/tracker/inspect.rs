//! Passes the segments of inspected flows through their streams, and judges the requests in them.
//!
//! The tracker does not read frames. For a packet that needs inspection it leaves a [`Due`] and
//! returns a drop, and the worker then calls [`Tracker::inspect`] with the payload for the real
//! verdict.

use picket_inspect::Refusal;
use picket_policy::{Cause, Connection, Decision, FlowHistory, Request};

use super::state::{Context, Due, Tracker};
use crate::conntrack::admission::{Admission, Inspection, locate_connection};
use crate::conntrack::flow::{Flow, State};
use crate::conntrack::index::Slot;
use crate::conntrack::role::Role;
use crate::conntrack::streams::{StreamId, UNREAD};
use crate::parse::Payload;
use crate::wire::{Body, Flags, Resets, Segment};
use crate::{CloseReason, DropReason, ForwardReason, FrameResult, Packet, RequestSummary, Sink};

/// How many flows one new flow may evict to get a stream.
const MAX_EVICTIONS: usize = 4;

impl Flow {
    /// Whether inspection decides its packets: it is inspected, or inspection has cut it.
    #[inline(always)]
    pub(super) fn involves_inspection(&self) -> bool {
        self.is_inspected() || self.ended.is_some_and(DropReason::is_from_inspection)
    }
}

impl Tracker {
    pub(super) fn defer_to_inspection(&mut self, due: Due) -> FrameResult {
        self.due = Some(due);
        DropReason::Uninspected.into()
    }

    /// Why the flow that `packet` opens cannot be inspected, if it must be and cannot. Otherwise
    /// makes room for its stream. The flow in `old` is about to be replaced.
    #[inline(never)]
    pub(super) fn prepare_inspection<F>(
        &mut self,
        (flow, old): (&Flow, Option<Slot>),
        packet: &Packet,
        admission: &Admission,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        let is_needed = admission.inspection == Inspection::Needed;
        if !matches!(packet.body, Body::Tcp(segment) if segment.flags == Flags::SYN) {
            return (is_needed || self.is_inspected_in_reverse(flow, cx))
                .then(|| self.defer_to_inspection(Due::Pickup));
        }
        for _ in 0..=MAX_EVICTIONS {
            if !is_needed || self.table.streams.has_room(flow) {
                return None;
            }
            match self.table.streams.victim(flow) {
                Some(victim) if Some(victim) == old => self.table.stop_inspecting(victim, UNREAD),
                Some(victim) => {
                    self.remove(victim, CloseReason::Evicted, cx.seconds, sink);
                    self.counters.flows_evicted.add(1);
                }
                None => break,
            }
        }
        Some(DropReason::InspectionFull.into())
    }

    /// Whether `flow` was picked up in mid-stream, and would need inspection if the end that spoke
    /// first is really the server. The client's requests would otherwise pass as replies.
    fn is_inspected_in_reverse(&self, flow: &Flow, cx: Context<'_>) -> bool {
        matches!(&flow.state, State::Tcp(tcp) if tcp.was_first_seen_in_mid_stream())
            && Admission::of(
                &flow.key,
                flow.opener.other(),
                cx.snapshot,
                &self.settings,
                |_| {},
            )
            .inspection
                == Inspection::Needed
    }

    /// Gives the new flow in `slot` its stream, for which there is room.
    #[inline(never)]
    pub(super) fn start_inspecting(
        &mut self,
        slot: Slot,
        syn: &Packet,
        result: FrameResult,
    ) -> FrameResult {
        if let Body::Tcp(segment) = syn.body {
            self.table.start_inspecting(slot, segment.seq.0);
        }
        self.defer_to_inspection(Due::Syn(slot, result))
    }

    /// Brings the flow in `slot`, which the current policy allows, in line with what that policy
    /// wants inspected. Returns false if it is encrypted, and its server name is no longer allowed.
    ///
    /// A flow that needs a stream and has none is only marked, and is cut at its next packet: resets
    /// are made from a packet's headers, and a standby must not cut its copies.
    #[inline(never)]
    pub(super) fn update_inspection(
        &mut self,
        slot: Slot,
        inspection: Inspection,
        cx: Context<'_>,
    ) -> bool {
        let flow = self.table[slot];
        let generation = match (inspection, flow.stream()) {
            (Inspection::Unchanged, _) => return true,
            (Inspection::Needed, Some(id)) => {
                let opened = self.table.opened_in(slot);
                let (stream, workspace) = self.table.streams.get(id);
                let judge = &mut |request: &Request<'_>| {
                    judge_request(&flow, opened, request, cx, |_| {}).is_allowed()
                };
                return stream.judge_again(workspace, judge).is_ok();
            }
            (Inspection::Needed, None) => UNREAD,
            _ if cx.snapshot.has_request_rules() && self.is_inspected_in_reverse(&flow, cx) => {
                UNREAD
            }
            _ => cx.snapshot.generation(),
        };
        self.table.stop_inspecting(slot, generation);
        true
    }

    /// Decides a packet that was [`Due`], and says how to reset its connection if that has ended.
    pub fn inspect<F>(
        &mut self,
        due: Due,
        (packet, bytes): (&Packet, usize),
        payload: Payload<'_>,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> (FrameResult, Option<Resets>) {
        let (Body::Tcp(segment), Due::Syn(slot, _) | Due::Segment(slot)) = (packet.body, due)
        else {
            return (DropReason::Uninspected.into(), Resets::for_packet(packet));
        };
        if self.table[slot].ended.is_some() {
            return (rejected(DropReason::Reset.into()), None);
        }
        if segment.flags.has(Flags::RST) {
            return (self.update_flow(slot, packet, bytes, cx), None);
        }
        // The flow learns nothing from a segment that its stream refuses.
        let mut checked = self.table[slot];
        let is_plain = matches!(due, Due::Segment(_)) && checked.advance(packet, cx.seconds);
        if !is_plain
            && matches!(due, Due::Segment(_))
            && let Err(reason) = checked.update(packet, cx.seconds)
        {
            return (reason.into(), None);
        }
        let refusal = match checked.stream() {
            Some(id) => self.read(
                (slot, id),
                packet,
                stream_segment(segment, payload),
                cx,
                sink,
            ),
            None => Some(Refused::ending(DropReason::Uninspected)),
        };
        match refusal {
            Some(refused) if self.is_auditing() && refused.ends_stream => {
                self.table.stop_inspecting(slot, cx.snapshot.generation());
            }
            Some(refused) if refused.ends_stream => {
                return self.end(slot, packet, refused.result, cx, sink);
            }
            Some(refused) if !self.is_auditing() => return (refused.result, None),
            _ => {}
        }
        let result = match due {
            Due::Syn(_, opened) => opened,
            _ if is_plain => {
                let flow = &mut self.table[slot];
                flow.state = checked.state;
                flow.count(packet.sender, bytes, cx.seconds);
                ForwardReason::Tracked.into()
            }
            _ => self.update_flow(slot, packet, bytes, cx),
        };
        (refusal.map_or(result, |refused| refused.result), None)
    }

    /// Gives a segment to its stream. In audit mode the stream goes on after a denied request.
    #[inline]
    fn read<F>(
        &mut self,
        (slot, id): (Slot, StreamId),
        packet: &Packet,
        segment: picket_inspect::Segment<'_>,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<Refused> {
        let (is_auditing, mut denial) = (self.is_auditing(), None);
        let (flow, opened) = (self.table[slot], self.table.opened_in(slot));
        let judge = &mut |request: &Request<'_>| {
            let decision = judge_request(&flow, opened, request, cx, |rule| sink.rule_hit(rule));
            if decision.is_allowed() {
                self.counters.requests_allowed.add(1);
                return true;
            }
            self.counters.requests_denied.add(1);
            let result = *denial.insert(request_denial(decision));
            let reported = if is_auditing {
                result.audited()
            } else {
                result
            };
            let sides = [flow.opener, flow.opener.other()].map(|end| flow.key.side(end));
            sink.request_denied(reported, sides, packet, &RequestSummary::of(request));
            is_auditing
        };
        let (stream, workspace) = self.table.streams.get(id);
        let outcome = match flow.role(packet.sender) {
            Role::Client => stream.client_sends(&segment, workspace, judge),
            Role::Server => stream.server_sends(&segment, workspace),
        };
        let ends_stream = !matches!(outcome, Ok(()) | Err(Refusal::Early | Refusal::Reset));
        let result = denial.or(outcome.err().map(result_of))?;
        Some(Refused {
            result,
            ends_stream,
        })
    }

    /// Cuts the flow in `slot` because of `packet`.
    #[cold]
    fn end<F>(
        &mut self,
        slot: Slot,
        packet: &Packet,
        result: FrameResult,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> (FrameResult, Option<Resets>) {
        let flow = self.table[slot];
        let reason = match result.verdict {
            crate::Verdict::Drop(reason) if reason.is_from_inspection() => reason,
            _ => DropReason::Uninspected,
        };
        self.cut(slot, reason, cx.seconds, sink);
        let Some(mut resets) = Resets::for_packet(packet) else {
            // A SYN on the ports of an unread flow opens a new flow when it is sent again.
            return (flow.stream().map_or(result, |_| rejected(result)), None);
        };
        // Each end expects the byte after the last that was forwarded to it, whatever this packet
        // says.
        if let (State::Tcp(tcp), Some(_)) = (&flow.state, flow.stream()) {
            let sender = flow.role(packet.sender) as usize;
            (resets.to_sender, resets.to_receiver) =
                (tcp.halves[sender ^ 1].end, tcp.halves[sender].end);
        }
        (result, Some(resets))
    }
}

#[derive(Clone, Copy)]
struct Refused {
    result: FrameResult,
    ends_stream: bool,
}

impl Refused {
    fn ending(reason: DropReason) -> Self {
        Self {
            result: reason.into(),
            ends_stream: true,
        }
    }
}

fn rejected(result: FrameResult) -> FrameResult {
    FrameResult {
        reject: true,
        ..result
    }
}

#[inline]
fn stream_segment(segment: Segment, payload: Payload<'_>) -> picket_inspect::Segment<'_> {
    picket_inspect::Segment {
        seq: segment.seq.0,
        ack: segment.flags.has(Flags::ACK).then_some(segment.ack.0),
        is_syn: segment.flags.has(Flags::SYN),
        is_fin: segment.flags.has(Flags::FIN),
        is_urgent: payload.is_urgent,
        len: segment.payload_len(),
        payload: payload.bytes,
    }
}

/// `opened` is the generation in which `flow` opened.
fn judge_request(
    flow: &Flow,
    opened: u32,
    request: &Request<'_>,
    cx: Context<'_>,
    on_rule: impl FnMut(picket_policy::RuleId),
) -> Decision {
    let mut connection = Connection::default();
    locate_connection(&flow.key, flow.opener, cx.snapshot, &mut connection);
    let history = FlowHistory {
        opened,
        last_judged: cx.snapshot.generation(),
    };
    (cx.snapshot).judge_request(&connection, Some(history), request, on_rule)
}

fn request_denial(decision: Decision) -> FrameResult {
    match decision.cause {
        Cause::Rule(rule) => FrameResult {
            rule: Some(rule),
            ..DropReason::RequestDenied.into()
        },
        _ => FrameResult::of(decision),
    }
}

fn result_of(refusal: Refusal) -> FrameResult {
    FrameResult::from(match refusal {
        Refusal::Early => DropReason::OutOfOrder,
        // The sender may have lost the first reset.
        Refusal::Reset => return rejected(DropReason::Reset.into()),
        Refusal::Denied => DropReason::RequestDenied,
        Refusal::UnknownProtocol => DropReason::UnknownProtocol,
        Refusal::Ambiguous => DropReason::AmbiguousRequest,
        Refusal::Changed => DropReason::RetransmissionDiffers,
        Refusal::TooLarge => DropReason::RequestLimit,
        Refusal::NoBuffers => DropReason::InspectionBuffers,
        Refusal::LostPosition => DropReason::Uninspected,
        Refusal::Truncated => DropReason::Truncated,
    })
}
