//! The first packets of new flows, gathered so that policy can judge several at once.
//!
//! Packets of other flows may overtake one that waits here. A packet of its own flow never does: it
//! finds no flow, and whatever finds none first has the waiting ones admitted if one has its hash.

use picket_policy::{Connection, Decision};

use super::dispatch::Dispatcher;
use crate::admission::{self, Admission};
use crate::hash::Hash;
use crate::key::End;
use crate::tracker::Moment;
use crate::{Arrival, Frame, Packet, Reason, Sink, memory};

const MAX_OPENINGS: usize = 32;

pub struct Openings<F> {
    arrivals: Vec<Arrival<F>>,
    packets: Vec<Packet>,
    hashes: Vec<Hash>,
    connections: Vec<Connection>,
    /// Why each is refused before policy is asked, if it is.
    refusals: Vec<Option<Reason>>,
    decisions: Vec<Decision>,
}

impl<F> Openings<F> {
    pub fn new() -> Self {
        Self {
            arrivals: Vec::with_capacity(MAX_OPENINGS),
            packets: Vec::with_capacity(MAX_OPENINGS),
            hashes: Vec::with_capacity(MAX_OPENINGS),
            connections: Vec::with_capacity(MAX_OPENINGS),
            refusals: Vec::with_capacity(MAX_OPENINGS),
            decisions: Vec::with_capacity(MAX_OPENINGS),
        }
    }

    #[inline]
    pub fn has(&self, hash: Hash) -> bool {
        self.hashes.contains(&hash)
    }
}

impl<F: Frame> Dispatcher<F> {
    #[inline]
    pub fn add_opening(
        &mut self,
        arrival: Arrival<F>,
        packet: &Packet,
        hash: Hash,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        for end in [End(false), End(true)] {
            // A search often goes on to the next slot or two.
            let start = packet
                .key
                .with_address(end, |it| at.snapshot.locating_reads(it));
            memory::prefetch(start);
            memory::prefetch(start.wrapping_add(64));
        }
        self.tracker.table.expect(hash);
        self.openings.arrivals.push(arrival);
        self.openings.packets.push(*packet);
        self.openings.hashes.push(hash);
        if self.openings.arrivals.len() == MAX_OPENINGS {
            self.admit_openings(at, sink);
        }
    }

    #[inline(never)]
    pub fn admit_openings(&mut self, at: Moment<'_>, sink: &mut impl Sink<F>) {
        let Openings {
            arrivals,
            packets,
            hashes,
            connections,
            refusals,
            decisions,
        } = &mut self.openings;
        if arrivals.is_empty() {
            return;
        }
        connections.extend(
            packets
                .iter()
                .map(|packet| admission::connection(&packet.key, packet.sender, at.snapshot)),
        );
        let screen = |(packet, connection): (&Packet, _)| {
            admission::refusal(&packet.key, packet.sender, connection, &self.settings)
        };
        refusals.extend(packets.iter().zip(&*connections).map(screen));
        let hit = |position: usize, rule| {
            if refusals[position].is_none() {
                sink.hit(rule);
            }
        };
        at.snapshot
            .judge_all(connections, hit, |_, decision| decisions.push(decision));

        for (position, arrival) in arrivals.drain(..).enumerate() {
            let ruling = refusals[position].map_or(Ok(decisions[position]), Err);
            let admission = Admission::new(&connections[position], ruling, &self.settings);
            let (packet, bytes) = (&packets[position], arrival.frame.wire_len());
            let outcome =
                self.tracker
                    .admit((None, hashes[position]), packet, bytes, admission, at, sink);
            match outcome.verdict.forwards() {
                true => self.settler.give(arrival, outcome, packet, sink),
                false => self.settler.settle(arrival, outcome, packet, at.time, sink),
            }
        }
        packets.clear();
        hashes.clear();
        connections.clear();
        refusals.clear();
        decisions.clear();
    }
}
