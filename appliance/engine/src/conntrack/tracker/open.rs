//! Opens a flow for a packet that has none. A denied packet leaves no state.

use picket_policy::{ClusterSet, Snapshot};

use super::state::{Context, Tracker};
use crate::conntrack::admission::{Admission, Inspection};
use crate::conntrack::control;
use crate::conntrack::flow::Flow;
use crate::conntrack::hash::Hash;
use crate::conntrack::index::Slot;
use crate::settings::DenyAction;
use crate::wire::{Body, Flags};
use crate::{CloseReason, DropReason, FlowView, FrameResult, Packet, Sink};

impl Tracker {
    pub(super) fn drop_as_cut(&self, reason: DropReason) -> FrameResult {
        FrameResult {
            reject: self.settings.enforcement.deny == DenyAction::Reject,
            ..reason.into()
        }
    }

    /// Why `packet`, which has no flow, is dropped as part of a cut flow that was evicted. It passes
    /// on to policy in the same cases as if that flow were still in the table.
    #[inline]
    pub(super) fn find_tombstone(&self, packet: &Packet, now: u32) -> Option<DropReason> {
        if self.tombstones.is_empty(now) {
            return None;
        }
        let cut_flow_of = |client| self.tombstones.find(&packet.key, client, now);
        match packet.body {
            Body::Tcp(segment) if segment.flags == Flags::SYN => None,
            Body::Tcp(_) => {
                cut_flow_of(packet.sender).or_else(|| cut_flow_of(packet.sender.other()))
            }
            Body::Sctp(chunks) if chunks.is_init() => None,
            _ => cut_flow_of(packet.sender.other()),
        }
    }

    #[inline(always)]
    fn is_loose(&self, packet: &Packet) -> bool {
        !self.settings.tcp.loose.is_empty() && self.is_in_loose_range(packet)
    }

    #[inline(never)]
    fn is_in_loose_range(&self, packet: &Packet) -> bool {
        let mut ranges = self.settings.tcp.loose.iter();
        ranges.any(|range| {
            packet
                .addresses()
                .iter()
                .any(|address| range.contains(*address))
        })
    }

    #[inline]
    pub(super) fn can_open(&self, packet: &Packet) -> Result<(), DropReason> {
        let can = match packet.body {
            Body::Tcp(segment) => match segment.flags {
                Flags::SYN => true,
                Flags::ACK | Flags::FIN_ACK if self.settings.tcp.pickup => true,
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

    /// Judges one packet as the first of a flow, outside any batch.
    pub(super) fn open<F>(
        &mut self,
        old: Option<Slot>,
        hash: Hash,
        packet: &Packet,
        bytes: usize,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        if let Err(reason) = self.can_open(packet) {
            let source = cx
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
            cx.snapshot,
            &self.settings,
            |rule| sink.rule_hit(rule),
        );
        self.admit((old, hash), packet, bytes, admission, cx, sink)
    }

    /// Whether a packet that has no flow needs a policy lookup.
    #[inline]
    pub fn needs_policy(&self, packet: &Packet, cx: Context<'_>) -> bool {
        !matches!(packet.body, Body::Error { .. })
            && self.can_open(packet).is_ok()
            && !control::passes(packet, &self.settings.control, cx.snapshot)
            && self.find_tombstone(packet, cx.seconds).is_none()
    }

    /// Whether new flows are subject only to policy and to the table's limits.
    #[inline]
    pub fn may_admit_quickly(&self, snapshot: &Snapshot) -> bool {
        snapshot.blocks().is_empty()
            && !snapshot.has_limits_or_audits()
            && self.stale_clusters == ClusterSet::default()
            && self.settings.tcp.loose.is_empty()
    }

    /// The fast path of [`Self::admit`], for a flow that policy allows without inspection while
    /// [`Self::may_admit_quickly`]. It returns false and changes nothing for a pickup in mid-stream,
    /// or near a limit.
    #[inline(always)]
    pub fn admit_quickly<F>(
        &mut self,
        (packet, hash): (&Packet, Hash),
        bytes: usize,
        admission: &Admission,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let is_opening = match packet.body {
            Body::Tcp(segment) => segment.flags == Flags::SYN,
            body => body == Body::Datagram,
        };
        if !is_opening
            || !self
                .table
                .is_far_from_limits(packet.key.side(packet.sender))
        {
            return false;
        }
        let generation = cx.snapshot.generation();
        let flow = || Flow {
            generation,
            tokens: admission.tokens,
            account: admission.account,
            packets: 1,
            bytes: [bytes as u64, 0],
            ..Flow::new(packet, false, cx.seconds)
        };
        let slot = self.table.insert(flow, hash);
        self.table.set_opened_in(slot, generation);
        self.counters.flows_opened.add(1);
        sink.flow_opened(FlowView::new(slot, &self.table[slot]), admission.result);
        true
    }

    /// Applies policy's decision on a flow's first packet. If allowed, the new flow replaces `old`.
    #[inline(never)]
    pub fn admit<F>(
        &mut self,
        (old, hash): (Option<Slot>, Hash),
        packet: &Packet,
        bytes: usize,
        mut admission: Admission,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> FrameResult {
        if packet.block(cx.snapshot).is_some() {
            return self.drop_as_cut(DropReason::Blocked);
        }
        admission.deny_if_stale(&packet.key, packet.sender, self.stale_clusters, cx.snapshot);
        if !admission.result.verdict.forwards() {
            let verdict = &mut admission.result.verdict;
            *verdict =
                control::refine_denial(*verdict, packet, &self.settings.control, cx.snapshot);
            if !self.is_auditing() {
                return admission.result;
            }
        }
        let mut flow = Flow::new(packet, self.is_loose(packet), cx.seconds);
        (flow.generation, flow.tokens, flow.account) = (
            cx.snapshot.generation(),
            admission.tokens,
            admission.account,
        );
        if !self.may_pin(&flow, cx.snapshot) {
            return DropReason::Quota.into();
        }
        // A cut flow must stay if its replacement, on the other side's share, finds no room.
        if old.is_some_and(|old| self.table[old].opener != flow.opener)
            && let Err(reason) = self.make_room(&flow, old, cx.seconds, sink)
        {
            return reason.into();
        }
        if cx.snapshot.has_request_rules()
            && admission.result.verdict.forwards()
            && let Some(refusal) =
                self.prepare_inspection((&flow, old), packet, &admission, cx, sink)
        {
            if !self.is_auditing() {
                return refusal;
            }
            admission.result = refusal;
        }
        let is_inspected =
            admission.inspection == Inspection::Needed && admission.result.verdict.forwards();
        let mut meter = None;
        if cx.snapshot.has_limits_or_audits() && admission.result.verdict.forwards() {
            match self.apply_border_terms(packet, cx, sink) {
                Ok(counted) => meter = counted,
                Err(refusal) if self.is_auditing() => admission.result = refusal,
                Err(refusal) => return refusal,
            }
        }
        if let Some(old) = old {
            self.remove(old, CloseReason::Replaced, cx.seconds, sink);
            flow.note_reuse();
        }
        flow.count(packet.sender, bytes, cx.seconds);
        match self.insert(&flow, hash, cx.seconds, sink) {
            Ok(slot) => {
                self.table.set_opened_in(slot, cx.snapshot.generation());
                if let Some(meter) = meter {
                    (self.table).set_meter(slot, meter, &cx.snapshot.meters().table);
                }
                self.counters.flows_opened.add(1);
                sink.flow_opened(FlowView::new(slot, &self.table[slot]), admission.result);
                match is_inspected {
                    true => self.start_inspecting(slot, packet, admission.result),
                    false => admission.result,
                }
            }
            Err(reason) => {
                if let Some(meter) = meter {
                    cx.snapshot.meters().table[meter].remove_flow();
                }
                reason.into()
            }
        }
    }
}
