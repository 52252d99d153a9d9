//! The fast path.
//!
//! A lookup needs three loads that each wait for the one before: the frame, the index bucket and the
//! flow. So each step works on several packets, each at another stage and with its next load under
//! way. Stages that run in turn over a whole batch stall on their own prefetches.

use std::vec::Drain;

use picket_policy::Snapshot;

use super::dispatch::{Dispatcher, Origin};
use super::handoff::Message;
use crate::flow::{Slot, Table};
use crate::hash::Hash;
use crate::parse::parse;
use crate::tracker::Moment;
use crate::{Arrival, ForwardReason, Frame, Packet, Sink, memory};

/// How many steps ahead of its verdict a packet is at each stage. Its hash waits two steps, because
/// the key is written in narrower pieces than the hash reads.
const FETCH: usize = 24;
const PARSE: usize = 16;
const HASH: usize = 14;
const GUESS: usize = 7;

/// Packets in flight, with room to spare: a power of two makes the ring cheap to index.
pub const STAGED: usize = 32;

#[derive(Clone, Copy, Default)]
#[repr(C, align(128))]
pub struct Staged {
    packet: Packet,
    guess: Slot,
    hash: Hash,
}

impl Staged {
    #[inline(always)]
    fn hash(&mut self, table: &Table) {
        self.hash = table.prepare(&self.packet.key);
    }

    #[inline(always)]
    fn guess(&mut self, table: &Table) {
        self.guess = table.guess(self.hash);
    }
}

impl<F: Frame> Dispatcher<F> {
    /// Judges frames from the ports.
    #[inline(always)]
    pub fn run(
        &mut self,
        staged: &mut [Staged; STAGED],
        mut arrivals: Drain<'_, Arrival<F>>,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        self.fill(staged, arrivals.as_slice(), at.snapshot);
        for step in 0.. {
            let waiting = arrivals.as_slice();
            let ahead = |steps: usize| (step + steps) % STAGED;
            waiting.get(FETCH).inspect(|next| prefetch_headers(next));
            if let Some(next) = waiting.get(PARSE) {
                self.parse(next, &mut staged[ahead(PARSE)].packet, at.snapshot);
            }
            // At the end of a batch these run on leftovers, which costs less than asking.
            staged[ahead(HASH)].hash(&self.tracker.table);
            staged[ahead(GUESS)].guess(&self.tracker.table);
            let Some(arrival) = arrivals.next() else {
                break;
            };
            let due = &staged[ahead(0)];
            let found = (&due.packet, due.hash, due.guess);
            if !self.judge(arrival, found, Origin::Wire, &at, sink) {
                let next = (1..=HASH).map(|steps| staged[ahead(steps)].hash);
                self.catch_up_ahead(next, &at, sink);
            }
        }
        self.admit_openings(at, sink);
    }

    /// Brings the first packets of a batch to their stages.
    #[inline(never)]
    fn fill(&self, staged: &mut [Staged; STAGED], arrivals: &[Arrival<F>], snapshot: &Snapshot) {
        arrivals.iter().take(FETCH).for_each(prefetch_headers);
        for (arrival, staged) in arrivals.iter().zip(&mut staged[..PARSE]) {
            self.parse(arrival, &mut staged.packet, snapshot);
        }
        let (table, len) = (&self.tracker.table, arrivals.len());
        (staged[..len.min(HASH)].iter_mut()).for_each(|staged| staged.hash(table));
        (staged[..len.min(GUESS)].iter_mut()).for_each(|staged| staged.guess(table));
    }

    /// Judges frames that another worker has parsed and hashed.
    #[inline(always)]
    pub fn run_handed(
        &mut self,
        messages: &mut [Message<F>],
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let (table, mut guesses) = (&self.tracker.table, [0; STAGED]);
        (messages.iter().take(HASH)).for_each(|message| table.look_ahead(message.hash));
        for (message, guess) in messages.iter().zip(&mut guesses[..GUESS]) {
            *guess = table.guess(message.hash);
        }
        for step in 0..messages.len() {
            let table = &self.tracker.table;
            (messages.get(step + HASH)).inspect(|later| table.look_ahead(later.hash));
            if let Some(later) = messages.get(step + GUESS) {
                guesses[(step + GUESS) % STAGED] = table.guess(later.hash);
            }
            let due = &mut messages[step];
            if let Some(arrival) = due.arrival.take() {
                let found = (&due.packet, due.hash, guesses[step % STAGED]);
                if !self.judge(arrival, found, Origin::Handoff, &at, sink) {
                    let next = messages[step + 1..].iter().take(HASH);
                    self.catch_up_ahead(next.map(|message| message.hash), &at, sink);
                }
            }
        }
        self.admit_openings(at, sink);
    }

    #[inline(always)]
    fn parse(&self, arrival: &Arrival<F>, packet: &mut Packet, snapshot: &Snapshot) {
        parse(arrival, packet, || self.parser(snapshot));
    }

    /// Says whether the packet simply went on with its flow.
    #[inline(always)]
    fn judge(
        &mut self,
        arrival: Arrival<F>,
        (packet, hash, guess): (&Packet, Hash, Slot),
        origin: Origin,
        at: &Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let bytes = arrival.frame.wire_len();
        // Only another worker sends a train ahead of its packet.
        let is_alone = origin == Origin::Wire || self.train.is_empty();
        let goes_on = is_alone && self.tracker.advance(guess, packet, bytes, at);
        match goes_on {
            true => (self.settler).give(arrival, ForwardReason::Tracked.into(), packet, sink),
            false => self.dispatch(arrival, packet, hash, origin, *at, sink),
        }
        goes_on
    }

    /// After a change of policy, judges the flows of the `next` packets together.
    #[inline(always)]
    fn catch_up_ahead(
        &mut self,
        next: impl Iterator<Item = Hash>,
        at: &Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        if self.tracker.is_catching_up {
            self.tracker.is_catching_up = false;
            let slots = next.map(|hash| self.tracker.table.guess(hash)).collect();
            self.tracker.catch_up_all(slots, *at, sink);
        }
    }
}

#[inline(always)]
fn prefetch_headers<F: Frame>(arrival: &Arrival<F>) {
    let bytes = arrival.frame.bytes();
    memory::prefetch(bytes.as_ptr());
    // IPv6 and tunnel headers reach into the next line.
    if bytes.len() > 64 {
        memory::prefetch(bytes.as_ptr().wrapping_add(64));
    }
}
