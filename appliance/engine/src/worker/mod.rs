//! One core's share of the work.
//!
//! A batch goes through in stages, each of which starts the memory loads that the next one needs:
//! frames, then index buckets, then flows. The last stage takes the packets in order, so the
//! verdicts are those of one packet at a time.

mod dispatch;
mod handoff;
mod records;
mod settle;
mod setup;

use std::sync::Arc;

use picket_policy::Snapshot;

use dispatch::{Dispatcher, Origin};
use handoff::Inbox;
pub use setup::{Blueprint, MAX_WORKERS, Setup};

use crate::flow::Slot;
use crate::hash::Hash;
use crate::tracker::Moment;
use crate::{Arrival, Counters, Frame, Packet, Passage, Reason, Sink, Time, memory};

const BATCH: usize = 32;

/// Batches that one call takes from one inbox, so that a busy peer cannot starve the ports.
const BATCHES_PER_POLL: usize = 16;

#[derive(Clone, Copy, Default)]
struct Staged {
    packet: Packet,
    hash: Hash,
    guess: Slot,
}

/// All calls must give snapshots from one compiler.
pub struct Worker<F> {
    dispatcher: Dispatcher<F>,
    staged: Box<[Staged; BATCH]>,
    /// The frames of a batch from an inbox.
    handed: Vec<Arrival<F>>,
    inboxes: Vec<Inbox<F>>,
    latest: Time,
}

impl<F: Frame> Worker<F> {
    pub fn counters(&self) -> &Arc<Counters> {
        &self.dispatcher.settler.counters
    }

    /// Takes all of `arrivals`, which came from the ports.
    pub fn receive(
        &mut self,
        snapshot: &Snapshot,
        now: Time,
        arrivals: &mut Vec<Arrival<F>>,
        sink: &mut impl Sink<F>,
    ) {
        let at = self.moment(snapshot, now);
        let mut rest = arrivals.drain(..);
        rest.as_slice()
            .iter()
            .take(BATCH)
            .for_each(prefetch_headers);
        while rest.len() > 0 {
            let (batch, next) = rest.as_slice().split_at(rest.len().min(BATCH));
            let (parser, len) = (self.dispatcher.parser(at), batch.len());
            for (position, (arrival, staged)) in batch.iter().zip(&mut *self.staged).enumerate() {
                next.get(position).inspect(|next| prefetch_headers(next));
                parser.parse(arrival, None, &mut staged.packet);
            }
            self.dispatcher
                .run(&mut self.staged[..len], &mut rest, Origin::Wire, at, sink);
        }
        self.dispatcher.finish(sink);
    }

    /// Counts and settles a frame that the caller has dropped. Audit mode does not forward it.
    #[cold]
    pub fn refuse(
        &mut self,
        snapshot: &Snapshot,
        arrival: Arrival<F>,
        reason: Reason,
        sink: &mut impl Sink<F>,
    ) {
        let at = self.moment(snapshot, self.latest);
        let mut packet = Packet::default();
        self.dispatcher
            .parser(at)
            .parse(&arrival, None, &mut packet);
        self.dispatcher
            .settler
            .give(arrival, reason.into(), &packet, sink);
    }

    /// Takes frames that other workers have handed over, and says how many.
    pub fn poll(&mut self, snapshot: &Snapshot, now: Time, sink: &mut impl Sink<F>) -> usize {
        let at = self.moment(snapshot, now);
        let mut taken = 0;
        for inbox in &mut self.inboxes {
            let mut batches = 0;
            // A train and its first fragment were sent together, and are taken together.
            while batches < BATCHES_PER_POLL || !self.dispatcher.train.is_empty() {
                let len = inbox.slots().min(BATCH);
                let Some(chunk) = inbox.read_chunk(len).ok().filter(|_| len > 0) else {
                    break;
                };
                for ((arrival, packet), staged) in chunk.into_iter().zip(&mut *self.staged) {
                    staged.packet = packet;
                    self.handed.push(arrival);
                }
                let arrivals = &mut self.handed.drain(..);
                self.dispatcher
                    .run(&mut self.staged[..len], arrivals, Origin::Handoff, at, sink);
                (taken, batches) = (taken + len, batches + 1);
            }
        }
        self.dispatcher.finish(sink);
        taken
    }

    /// Whether [`Worker::poll`] would find anything.
    pub fn has_handoffs(&self) -> bool {
        self.inboxes.iter().any(|inbox| !inbox.is_empty())
    }

    /// Expires fragments and flows for some microseconds, and says whether more is due. Call it
    /// between batches, and a few times a second when idle.
    pub fn maintain(&mut self, snapshot: &Snapshot, now: Time, sink: &mut impl Sink<F>) -> bool {
        let at = self.moment(snapshot, now);
        self.dispatcher.expire_fragments(at.time, sink);
        let has_more = self.dispatcher.tracker.sweep(at, sink);
        self.dispatcher.finish(sink);
        has_more
    }

    /// Gives back every held fragment, as if its time had run out.
    pub fn drop_fragments(&mut self, sink: &mut impl Sink<F>) {
        self.dispatcher.expire_fragments(Time(u64::MAX), sink);
        self.dispatcher.finish(sink);
    }

    /// Time never goes back here, even if it does in a capture.
    fn moment<'a>(&mut self, snapshot: &'a Snapshot, now: Time) -> Moment<'a> {
        self.latest = self.latest.max(now);
        Moment {
            snapshot,
            time: self.latest,
            seconds: self.latest.seconds(),
        }
    }
}

impl<F: Frame> Dispatcher<F> {
    /// Judges a batch that has been parsed, taking one of `arrivals` for each packet.
    #[inline(always)]
    fn run(
        &mut self,
        batch: &mut [Staged],
        arrivals: &mut impl Iterator<Item = Arrival<F>>,
        origin: Origin,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let table = &self.tracker.table;
        for staged in &mut *batch {
            staged.hash = table.prepare(&staged.packet.key);
        }
        for staged in &mut *batch {
            staged.guess = table.guess(staged.hash);
        }
        for (
            Staged {
                packet,
                hash,
                guess,
            },
            arrival,
        ) in batch.iter().zip(arrivals)
        {
            if self.train.is_empty()
                && self
                    .tracker
                    .advance(*guess, packet, arrival.frame.wire_len(), at)
            {
                self.settler
                    .give(arrival, Passage::Tracked.into(), packet, sink);
            } else {
                self.dispatch(arrival, packet, *hash, origin, at, sink);
            }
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
