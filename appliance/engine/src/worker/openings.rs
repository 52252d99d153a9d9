//! The first packets of new flows, gathered so that policy can judge several at once.
//!
//! Packets of other flows may overtake one that waits here. A packet of its own flow never does: it
//! finds no flow, and whatever finds none first has the waiting ones admitted if one has its hash.

use super::dispatch::Dispatcher;
use crate::docket::Docket;
use crate::hash::Hash;
use crate::tracker::Moment;
use crate::{Arrival, Frame, Packet, Sink};

const MAX_OPENINGS: usize = Docket::CAPACITY;

/// Each list is by position.
pub struct Openings<F> {
    arrivals: Vec<Arrival<F>>,
    packets: [Packet; MAX_OPENINGS],
    hashes: [Hash; MAX_OPENINGS],
    /// The marks of those hashes, which rule nearly all others out.
    marks: [u64; 16],
    docket: Docket,
}

impl<F> Openings<F> {
    pub fn new() -> Self {
        Self {
            arrivals: Vec::with_capacity(MAX_OPENINGS),
            packets: Default::default(),
            hashes: Default::default(),
            marks: Default::default(),
            docket: Docket::new(),
        }
    }

    #[inline]
    pub fn has(&self, hash: Hash) -> bool {
        let (word, bit) = hash.mark();
        self.marks[word] & bit != 0 && self.hashes[..self.arrivals.len()].contains(&hash)
    }

    #[inline(always)]
    fn add(&mut self, arrival: Arrival<F>, packet: &Packet, hash: Hash) {
        let (at, (word, bit)) = (self.arrivals.len(), hash.mark());
        (self.packets[at], self.hashes[at]) = (*packet, hash);
        self.marks[word] |= bit;
        self.arrivals.push(arrival);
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
        Docket::expect(&packet.key, at.snapshot);
        self.tracker.table.expect(hash);
        self.openings.add(arrival, packet, hash);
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
            marks,
            docket,
        } = &mut self.openings;
        if arrivals.is_empty() {
            return;
        }
        let waiting = packets[..arrivals.len()].iter();
        let flows = waiting.map(|packet| (&packet.key, packet.sender));
        docket.judge(flows, at.snapshot, &self.settings, |rule| {
            sink.rule_hit(rule)
        });
        for (position, arrival) in (0..MAX_OPENINGS).zip(arrivals.drain(..)) {
            let admission = docket.admission(position, &self.settings);
            let (packet, bytes) = (&packets[position], arrival.frame.wire_len());
            let outcome =
                self.tracker
                    .admit((None, hashes[position]), packet, bytes, admission, at, sink);
            match outcome.verdict.forwards() {
                true => self.settler.give(arrival, outcome, packet, sink),
                false => self.settler.settle(arrival, outcome, packet, at.time, sink),
            }
        }
        marks.fill(0);
    }
}
