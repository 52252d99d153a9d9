//! The fast path.
//!
//! A lookup needs three dependent loads: the frame, the index bucket and the flow. Each step
//! therefore works on several packets, each at a different stage and with its next load prefetched.
//! Running each stage over a whole batch in turn would stall on the stage's own prefetches.

use std::vec::Drain;

use picket_policy::Snapshot;

use super::dispatch::{Dispatcher, Origin};
use super::handoff::Message;
use crate::conntrack::{Context, Hash, Slot, Table};
use crate::parse::parse;
use crate::{Arrival, ForwardReason, Frame, Packet, Sink, memory};

/// How many steps before its verdict a packet reaches each stage. Hashing waits two steps after
/// parsing, because the key is written in narrower pieces than the hash reads.
const FETCH: usize = 24;
const PARSE: usize = 16;
const HASH: usize = 14;
const GUESS: usize = 7;

/// The size of the ring of packets in flight. A power of two makes it cheap to index.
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
        self.hash = table.hash_and_prefetch(&self.packet.key);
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
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        self.fill(staged, arrivals.as_slice(), cx.snapshot);
        for step in 0.. {
            let waiting = arrivals.as_slice();
            let ahead = |steps: usize| (step + steps) % STAGED;
            waiting.get(FETCH).inspect(|next| prefetch_headers(next));
            if let Some(next) = waiting.get(PARSE) {
                self.parse(next, &mut staged[ahead(PARSE)].packet, cx.snapshot);
            }
            // At the end of a batch these run on stale entries, which is cheaper than checking.
            staged[ahead(HASH)].hash(&self.tracker.table);
            staged[ahead(GUESS)].guess(&self.tracker.table);
            let Some(arrival) = arrivals.next() else {
                break;
            };
            let due = &staged[ahead(0)];
            let found = (&due.packet, due.hash, due.guess);
            if !self.judge(arrival, found, Origin::Wire, &cx, sink) {
                let next = (1..=HASH).map(|steps| staged[ahead(steps)].hash);
                self.reevaluate_ahead(next, &cx, sink);
            }
        }
        self.judge_new_flows(cx, sink);
    }

    /// Fills the pipeline with the first packets of a batch.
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
    pub fn run_handoffs(
        &mut self,
        messages: &mut [Message<F>],
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let (table, mut guesses) = (&self.tracker.table, [0; STAGED]);
        (messages.iter().take(HASH)).for_each(|message| table.prefetch_bucket(message.hash));
        for (message, guess) in messages.iter().zip(&mut guesses[..GUESS]) {
            *guess = table.guess(message.hash);
        }
        for step in 0..messages.len() {
            let table = &self.tracker.table;
            (messages.get(step + HASH)).inspect(|later| table.prefetch_bucket(later.hash));
            if let Some(later) = messages.get(step + GUESS) {
                guesses[(step + GUESS) % STAGED] = table.guess(later.hash);
            }
            let due = &mut messages[step];
            if let Some(arrival) = due.arrival.take() {
                let found = (&due.packet, due.hash, guesses[step % STAGED]);
                if !self.judge(arrival, found, Origin::Handoff, &cx, sink) {
                    let next = messages[step + 1..].iter().take(HASH);
                    self.reevaluate_ahead(next.map(|message| message.hash), &cx, sink);
                }
            }
        }
        self.judge_new_flows(cx, sink);
    }

    #[inline(always)]
    fn parse(&self, arrival: &Arrival<F>, packet: &mut Packet, snapshot: &Snapshot) {
        parse(arrival, packet, || self.parser(snapshot));
    }

    /// Returns whether the packet took the fast path.
    #[inline(always)]
    fn judge(
        &mut self,
        arrival: Arrival<F>,
        (packet, hash, guess): (&Packet, Hash, Slot),
        origin: Origin,
        cx: &Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let bytes = arrival.frame.wire_len();
        // Only a handoff ring delivers a fragment chain before its packet.
        let is_alone = origin == Origin::Wire || self.fragment_chain.is_empty();
        let is_done = is_alone && self.tracker.advance(guess, packet, bytes, cx);
        match is_done {
            true => (self.output).emit_as_is(arrival, ForwardReason::Tracked.into(), packet, sink),
            false if origin == Origin::Wire && self.outbox.workers() > 1 => {
                self.steer(arrival, packet, hash, cx, sink)
            }
            false => self.dispatch(arrival, packet, hash, origin, *cx, sink),
        }
        is_done
    }

    /// After a change of policy, judges the flows of the `next` packets together.
    #[inline(always)]
    fn reevaluate_ahead(
        &mut self,
        next: impl Iterator<Item = Hash>,
        cx: &Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        if self.tracker.is_reevaluating {
            self.tracker.is_reevaluating = false;
            let slots = next.map(|hash| self.tracker.table.guess(hash)).collect();
            self.tracker.reevaluate_all(slots, *cx, sink);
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
