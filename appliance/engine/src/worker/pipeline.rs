//! The fast path.
//!
//! A lookup needs three loads that each wait for the one before: the frame, the index bucket and the
//! flow. So each step works on several packets, each at another stage and with its next load under
//! way. Stages that run in turn over a whole batch stall on their own prefetches.

use std::vec::Drain;

use picket_policy::Snapshot;

use super::dispatch::{Dispatcher, Origin};
use crate::flow::{Slot, Table};
use crate::hash::Hash;
use crate::tracker::Moment;
use crate::{Arrival, Frame, Packet, Passage, Sink, memory};

/// How many steps a load is given to arrive.
const LAG: usize = 8;

/// Packets in flight, with room to spare: a power of two makes the ring cheap to index.
pub const STAGED: usize = 64;

#[derive(Clone, Copy, Default)]
#[repr(align(128))]
pub struct Staged {
    packet: Packet,
    hash: Hash,
    guess: Slot,
}

impl Staged {
    /// For a packet that another worker has parsed.
    #[inline(always)]
    pub fn prepare(&mut self, packet: Packet, table: &Table) {
        (self.hash, self.packet) = (table.prepare(&packet.key), packet);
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
        let len = arrivals.len();
        arrivals
            .as_slice()
            .iter()
            .take(LAG)
            .for_each(prefetch_headers);
        // At both ends of a batch the middle stages run on leftovers, which costs less than asking.
        for step in 0..len + 2 * LAG {
            let behind = |steps: usize| step.wrapping_sub(steps) % STAGED;
            let unparsed = arrivals.as_slice().get(step.min(2 * LAG)..);
            if let Some((arrival, later)) = unparsed.and_then(<[_]>::split_first) {
                later.get(LAG - 1).inspect(|next| prefetch_headers(next));
                self.parse(arrival, &mut staged[behind(0)].packet, at.snapshot);
            }
            // A step later, because the key was written in narrower pieces than the hash reads.
            staged[behind(1)].hash = self.tracker.table.prepare(&staged[behind(1)].packet.key);
            staged[behind(LAG)].guess = self.tracker.table.guess(staged[behind(LAG)].hash);
            if step >= 2 * LAG
                && let Some(arrival) = arrivals.next()
            {
                self.judge(arrival, &staged[behind(2 * LAG)], Origin::Wire, at, sink);
            }
        }
        self.admit_openings(at, sink);
    }

    /// Judges frames from other workers, whose packets have been [prepared](Staged::prepare).
    #[inline(always)]
    pub fn run_handed(
        &mut self,
        staged: &mut [Staged],
        arrivals: Drain<'_, Arrival<F>>,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        for ahead in staged.iter_mut().take(LAG) {
            ahead.guess = self.tracker.table.guess(ahead.hash);
        }
        for (step, arrival) in arrivals.enumerate() {
            if let Some(ahead) = staged.get_mut(step + LAG) {
                ahead.guess = self.tracker.table.guess(ahead.hash);
            }
            self.judge(arrival, &staged[step], Origin::Handoff, at, sink);
        }
        self.admit_openings(at, sink);
    }

    /// Inlined, it leaves the other stages too few registers.
    #[inline(never)]
    fn parse(&self, arrival: &Arrival<F>, packet: &mut Packet, snapshot: &Snapshot) {
        self.parser(snapshot).parse(arrival, packet);
    }

    #[inline(always)]
    fn judge(
        &mut self,
        arrival: Arrival<F>,
        staged: &Staged,
        origin: Origin,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let (packet, bytes) = (&staged.packet, arrival.frame.wire_len());
        if self.train.is_empty() && self.tracker.advance(staged.guess, packet, bytes, at) {
            self.settler
                .give(arrival, Passage::Tracked.into(), packet, sink);
        } else {
            self.dispatch(arrival, packet, staged.hash, origin, at, sink);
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
