//! Everything that is not the next packet of a local flow: handoffs, fragments and new flows.

use std::sync::Arc;

use picket_policy::Snapshot;

use super::handoff::Outbox;
use super::openings::Openings;
use super::settle::Settler;
use crate::fragments::{Fragments, Progress};
use crate::hash::Hash;
use crate::packet::{Body, Piece};
use crate::parse::{Nodes, Parser};
use crate::tracker::{Moment, Tracker};
use crate::{
    Arrival, DropReason, ForwardReason, Frame, FrameResult, Packet, Settings, Sink, Steering, Time,
};

/// Whether a packet is known to be at its owner.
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
    pub openings: Openings<F>,
    pub nodes: Nodes,
    pub settler: Settler,
    /// The later fragments of the packet in hand, which share its fate.
    pub train: Vec<Arrival<F>>,
}

impl<F: Frame> Dispatcher<F> {
    #[inline(never)]
    pub fn dispatch(
        &mut self,
        arrival: Arrival<F>,
        packet: &Packet,
        hash: Hash,
        origin: Origin,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let outcome = match packet.body {
            Body::Follower => return self.train.push(arrival),
            Body::Invalid(reason) => reason.into(),
            Body::Link(preset) if self.settings.control.presets.contains(&preset) => {
                ForwardReason::Control.into()
            }
            Body::Link(_) => DropReason::NotIp.into(),
            Body::Fragment(piece) => match hash.worker(self.outbox.workers()) {
                owner if owner == self.number => {
                    return self.hold(arrival, packet, piece, at, sink);
                }
                owner => return self.hand_off(owner, arrival, (packet, hash), at, sink),
            },
            _ => {
                if origin == Origin::Wire && self.outbox.workers() > 1 {
                    let owner = self.steering.owner(&packet.key);
                    if owner != self.number {
                        return self.hand_off(owner, arrival, (packet, hash), at, sink);
                    }
                }
                let mut slot = self.tracker.table.find(&packet.key, hash);
                if slot.is_none() && self.openings.has(hash) {
                    self.admit_openings(at, sink);
                    slot = self.tracker.table.find(&packet.key, hash);
                }
                if slot.is_none() && self.train.is_empty() && self.tracker.is_opening(packet, at) {
                    return self.add_opening(arrival, packet, hash, at, sink);
                }
                let frames = self.train.iter().chain([&arrival]);
                let bytes = frames.map(|arrival| arrival.frame.wire_len()).sum();
                self.tracker.decide((slot, hash), packet, bytes, at, sink)
            }
        };
        self.settle(arrival, outcome, packet, at, sink);
    }

    #[inline(never)]
    fn hand_off(
        &mut self,
        owner: usize,
        arrival: Arrival<F>,
        (packet, hash): (&Packet, Hash),
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let frames = self.train.len() as u64 + 1;
        match (self.outbox).send(owner, arrival, (packet, hash), &mut self.train) {
            None => self.settler.counters.handoffs.add(frames),
            Some(arrival) => self.settle(arrival, DropReason::HandoffFull.into(), packet, at, sink),
        }
    }

    #[cold]
    fn hold(
        &mut self,
        arrival: Arrival<F>,
        packet: &Packet,
        piece: Piece,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let discard = |arrival, reason: DropReason, packet: &Packet| {
            self.settler
                .settle(arrival, reason.into(), packet, at.time, sink);
        };
        match self
            .fragments
            .add(arrival, (packet, piece), &mut self.train, at.time, discard)
        {
            Progress::Held => {}
            Progress::Refused(arrival, reason) => {
                self.settle(arrival, reason.into(), packet, at, sink)
            }
            // This recurs at most once for each tunnel that the packet is in.
            Progress::Whole(first, assembled) => {
                let mut whole = Packet::default();
                self.parser(at.snapshot)
                    .walk(&first, Some(assembled), &mut whole);
                let hash = self.tracker.table.prepare(&whole.key);
                self.dispatch(first, &whole, hash, Origin::Wire, at, sink);
            }
        }
    }

    #[inline(always)]
    pub fn parser<'a>(&'a self, snapshot: &'a Snapshot) -> Parser<'a> {
        Parser {
            tunnels: &self.settings.tunnels,
            snapshot,
            nodes: &self.nodes,
        }
    }

    /// Settles a frame and its train.
    #[inline]
    fn settle(
        &mut self,
        arrival: Arrival<F>,
        mut outcome: FrameResult,
        packet: &Packet,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        self.settler.settle(arrival, outcome, packet, at.time, sink);
        if !self.train.is_empty() {
            outcome.reject = false;
            for follower in self.train.drain(..) {
                self.settler
                    .settle(follower, outcome, packet, at.time, sink);
            }
        }
    }

    /// Drops the fragments that are overdue at `deadline`.
    pub fn expire_fragments(&mut self, deadline: Time, sink: &mut impl Sink<F>) {
        self.fragments.expire(
            deadline,
            &mut |arrival, reason: DropReason, packet: &Packet| {
                self.settler
                    .settle(arrival, reason.into(), packet, deadline, sink);
            },
        );
    }

    /// Ends a call into the worker.
    pub fn finish(&mut self, sink: &mut impl Sink<F>) {
        self.outbox.wake(|worker| sink.wake(worker));
        let counters = &self.settler.counters;
        counters.flows.set(self.tracker.table.len() as u64);
        counters.fragments_held.set(self.fragments.buffers() as u64);
    }
}
