//! One core's share of the work.

mod dispatch;
mod handoff;
mod openings;
mod pipeline;
mod records;
mod settle;
mod setup;

use std::sync::Arc;

use picket_policy::Snapshot;

use dispatch::Dispatcher;
use handoff::{BATCH, Inbox};
use pipeline::{STAGED, Staged};
pub use setup::{MAX_WORKERS, Setup, WorkerBuilder};

use crate::tracker::Moment;
use crate::{Arrival, Counters, DropReason, Frame, Packet, Sink, Time};

/// Batches that one call takes from one inbox, so that a busy peer cannot starve the ports.
const BATCHES_PER_POLL: usize = 4;

/// All calls must give snapshots from one compiler.
pub struct Worker<F> {
    dispatcher: Dispatcher<F>,
    staged: Box<[Staged; STAGED]>,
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
        self.dispatcher
            .run(&mut self.staged, arrivals.drain(..), at, sink);
        self.dispatcher.finish(sink);
    }

    /// Counts and settles a frame that the caller has dropped. Audit mode does not forward it.
    #[cold]
    pub fn refuse(
        &mut self,
        snapshot: &Snapshot,
        arrival: Arrival<F>,
        reason: DropReason,
        sink: &mut impl Sink<F>,
    ) {
        let mut packet = Packet::default();
        self.dispatcher
            .parser(snapshot)
            .walk(&arrival, None, &mut packet);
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
                let Some(mut chunk) = inbox.read_chunk(len).ok().filter(|_| len > 0) else {
                    break;
                };
                let (first, wrapped) = chunk.as_mut_slices();
                for messages in [first, wrapped] {
                    self.dispatcher.run_handed(messages, at, sink);
                }
                chunk.commit_all();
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

    /// A standby's idle flows are not judged again when its policy changes: they would not be sent
    /// again if it changed back. They are judged at their next packet, or once it is active.
    pub fn set_standby(&mut self, is_standby: bool) {
        self.dispatcher.tracker.is_standby = is_standby;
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
