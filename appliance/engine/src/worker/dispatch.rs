//! The slow path: handoffs, fragments, new flows, and packets that change a flow's state.

use std::sync::Arc;

use picket_policy::Snapshot;

use super::handoff::Outbox;
use super::inspector::Inspector;
use super::new_flows::{MAX_NEW_FLOWS, NewFlows};
use super::output::Output;
use super::steering::Steering;
use crate::conntrack::{Context, Fragments, Hash, PolicyBatch, Progress, Tracker};
use crate::parse::{HostCache, Parser};
use crate::wire::{Body, Extent};
use crate::{Arrival, DropReason, ForwardReason, Frame, FrameResult, Packet, Settings, Sink, Time};

/// Where a packet came from. One that was handed off is known to be at its flow's owner.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Wire,
    Handoff,
}

pub struct Dispatcher<F> {
    pub number: usize,
    pub settings: Arc<Settings>,
    pub tracker: Tracker,
    pub fragments: Fragments<F>,
    pub steering: Steering,
    pub outbox: Outbox<F>,
    pub new_flows: NewFlows<F>,
    pub hosts: HostCache,
    pub inspector: Inspector,
    pub output: Output,
    /// The later fragments of the current packet, which get its verdict.
    pub fragment_chain: Vec<Arrival<F>>,
}

impl<F: Frame> Dispatcher<F> {
    /// Like [`Self::dispatch`] for a frame from the wire, but hands TCP and UDP off with less work.
    #[inline(never)]
    pub fn steer(
        &mut self,
        mut arrival: Arrival<F>,
        packet: &Packet,
        hash: Hash,
        cx: &Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let mut origin = Origin::Wire;
        if matches!(packet.body, Body::Tcp(_) | Body::Datagram) {
            match self.steering.owner(&packet.key) {
                owner if owner == self.number => origin = Origin::Handoff,
                owner => match self.outbox.send_alone(owner, arrival, (packet, hash)) {
                    None => return self.output.counters.handoffs.add(1),
                    Some(refused) => arrival = refused,
                },
            }
        }
        self.dispatch(arrival, packet, hash, origin, *cx, sink);
    }

    #[inline(never)]
    pub fn dispatch(
        &mut self,
        arrival: Arrival<F>,
        packet: &Packet,
        hash: Hash,
        origin: Origin,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let result = match packet.body {
            Body::Chained => return self.fragment_chain.push(arrival),
            Body::Invalid(reason) => reason.into(),
            Body::Link(preset) if self.settings.control.presets.contains(&preset) => {
                ForwardReason::Control.into()
            }
            Body::Link(_) => DropReason::NotIp.into(),
            Body::Fragment(piece) => match hash.worker(self.outbox.workers()) {
                owner if owner == self.number => {
                    return self.hold(arrival, packet, piece, cx, sink);
                }
                owner => return self.hand_off(owner, arrival, (packet, hash), cx, sink),
            },
            _ => {
                if origin == Origin::Wire && self.outbox.workers() > 1 {
                    let owner = self.steering.owner(&packet.key);
                    if owner != self.number {
                        return self.hand_off(owner, arrival, (packet, hash), cx, sink);
                    }
                }
                let mut slot = self.tracker.table.find(&packet.key, hash);
                if slot.is_none() && self.new_flows.has(hash) {
                    self.judge_new_flows(cx, sink);
                    slot = self.tracker.table.find(&packet.key, hash);
                }
                if slot.is_none()
                    && self.fragment_chain.is_empty()
                    && self.tracker.needs_policy(packet, cx)
                {
                    return self.queue_new_flow(arrival, packet, hash, cx, sink);
                }
                let frames = self.fragment_chain.iter().chain([&arrival]);
                let bytes = frames.map(|arrival| arrival.frame.wire_len()).sum();
                let result = self.tracker.decide((slot, hash), packet, bytes, cx, sink);
                self.tracker.due.take().map_or(result, |due| {
                    let frames = (&arrival, &self.fragment_chain[..], packet);
                    let parts = (&mut self.tracker, &mut self.output, &self.hosts);
                    self.inspector.decide(due, frames, parts, cx, sink)
                })
            }
        };
        self.emit_with_chain(arrival, result, packet, cx, sink);
    }

    #[inline(always)]
    fn queue_new_flow(
        &mut self,
        arrival: Arrival<F>,
        packet: &Packet,
        hash: Hash,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        PolicyBatch::prefetch(&packet.key, cx.snapshot);
        self.tracker.table.prefetch_for_insert(hash);
        self.new_flows.add(arrival, packet, hash);
        if self.new_flows.arrivals.len() == MAX_NEW_FLOWS {
            self.judge_new_flows(cx, sink);
        }
    }

    #[inline(never)]
    pub fn judge_new_flows(&mut self, cx: Context<'_>, sink: &mut impl Sink<F>) {
        let NewFlows {
            arrivals,
            packets,
            hashes,
            filter,
            policy_batch,
        } = &mut self.new_flows;
        if arrivals.is_empty() {
            return;
        }
        let waiting = packets[..arrivals.len()].iter();
        let flows = waiting.map(|packet| (&packet.key, packet.sender));
        let policy = (cx.snapshot, &mut self.tracker.decisions);
        policy_batch.judge(flows, policy, &self.settings, |rule| sink.rule_hit(rule));
        let may_be_quick = self.tracker.may_admit_quickly(cx.snapshot);
        for (position, arrival) in (0..MAX_NEW_FLOWS).zip(arrivals.drain(..)) {
            let (packet, hash) = (&packets[position], hashes[position]);
            let bytes = arrival.frame.wire_len();
            if may_be_quick
                && let Some(allowed) = policy_batch.allowed(position, &self.settings)
                && (self.tracker).admit_quickly((packet, hash), bytes, &allowed, cx, sink)
            {
                (self.output).emit_as_is(arrival, allowed.result, packet, sink);
                continue;
            }
            let admission = policy_batch.admission(position, &self.settings);
            let result = (self.tracker).admit((None, hash), packet, bytes, admission, cx, sink);
            match result.verdict.forwards() {
                true => self.output.emit_as_is(arrival, result, packet, sink),
                false => {
                    let result = self.tracker.due.take().map_or(result, |due| {
                        let parts = (&mut self.tracker, &mut self.output, &self.hosts);
                        (self.inspector).decide(due, (&arrival, &[], packet), parts, cx, sink)
                    });
                    self.output
                        .emit(arrival, result, packet, (cx.time, Some(cx.snapshot)), sink)
                }
            }
        }
        filter.fill(0);
    }

    #[inline(never)]
    fn hand_off(
        &mut self,
        owner: usize,
        arrival: Arrival<F>,
        (packet, hash): (&Packet, Hash),
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let frames = self.fragment_chain.len() as u64 + 1;
        match (self.outbox).send(owner, arrival, (packet, hash), &mut self.fragment_chain) {
            None => self.output.counters.handoffs.add(frames),
            Some(arrival) => {
                self.emit_with_chain(arrival, DropReason::HandoffFull.into(), packet, cx, sink)
            }
        }
    }

    #[cold]
    fn hold(
        &mut self,
        arrival: Arrival<F>,
        packet: &Packet,
        piece: Extent,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let discard = |arrival, reason: DropReason, packet: &Packet| {
            self.output.emit(
                arrival,
                reason.into(),
                packet,
                (cx.time, Some(cx.snapshot)),
                sink,
            );
        };
        match self.fragments.add(
            arrival,
            (packet, piece),
            &mut self.fragment_chain,
            cx.time,
            discard,
        ) {
            Progress::Held => {}
            Progress::Refused(arrival, reason) => {
                self.emit_with_chain(arrival, reason.into(), packet, cx, sink)
            }
            // The recursion is at most one level for each enclosing tunnel.
            Progress::Whole(first, assembled) => {
                let mut whole = Packet::default();
                self.parser(cx.snapshot)
                    .walk(&first, Some(assembled), &mut whole);
                let hash = self.tracker.table.hash_and_prefetch(&whole.key);
                self.dispatch(first, &whole, hash, Origin::Wire, cx, sink);
            }
        }
    }

    #[inline(always)]
    pub fn parser<'a>(&'a self, snapshot: &'a Snapshot) -> Parser<'a> {
        Parser {
            tunnels: &self.settings.tunnels,
            snapshot,
            hosts: &self.hosts,
        }
    }

    /// Emits a frame and its fragment chain.
    #[inline]
    fn emit_with_chain(
        &mut self,
        arrival: Arrival<F>,
        mut result: FrameResult,
        packet: &Packet,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        self.output
            .emit(arrival, result, packet, (cx.time, Some(cx.snapshot)), sink);
        if !self.fragment_chain.is_empty() {
            result.reject = false;
            for chained in self.fragment_chain.drain(..) {
                self.output
                    .emit(chained, result, packet, (cx.time, Some(cx.snapshot)), sink);
            }
        }
    }

    /// Drops the fragments that are overdue at `deadline`.
    pub fn expire_fragments(
        &mut self,
        deadline: Time,
        snapshot: Option<&Snapshot>,
        sink: &mut impl Sink<F>,
    ) {
        self.fragments.expire(
            deadline,
            &mut |arrival, reason: DropReason, packet: &Packet| {
                self.output
                    .emit(arrival, reason.into(), packet, (deadline, snapshot), sink);
            },
        );
    }

    /// Wakes other workers and updates the gauges. Every public call ends with this.
    pub fn finish(&mut self, sink: &mut impl Sink<F>) {
        self.outbox.wake(|worker| sink.wake(worker));
        let counters = &self.output.counters;
        counters.flows.set(self.tracker.table.len() as u64);
        let streams = &self.tracker.table.streams;
        counters.flows_inspected.set(streams.len() as u64);
        counters.inspection_bytes.set(streams.buffer_bytes() as u64);
        counters.fragments_held.set(self.fragments.buffers() as u64);
    }
}
