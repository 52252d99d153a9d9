//! The calls that drive a worker.

use std::sync::Arc;

use picket_policy::{ClusterSet, Snapshot};

use super::dispatch::Dispatcher;
use super::handoff::{BATCH, Inbox};
use super::pipeline::{STAGED, Staged};
use crate::conntrack::Context;
use crate::settings::Mode;
use crate::{Arrival, Counters, DropReason, Frame, Packet, Sink, Time};

/// The most batches that one call takes from one inbox, so that another worker cannot starve this
/// one's ports.
const BATCHES_PER_POLL: usize = 4;

/// One core's flows, fragments and handoff rings. All calls must pass snapshots from the same
/// compiler.
pub struct Worker<F> {
    pub(super) dispatcher: Dispatcher<F>,
    pub(super) staged: Box<[Staged; STAGED]>,
    pub(super) inboxes: Vec<Inbox<F>>,
    pub(super) latest: Time,
}

impl<F: Frame> Worker<F> {
    pub fn counters(&self) -> &Arc<Counters> {
        &self.dispatcher.output.counters
    }

    /// Drains and judges `arrivals`, which came from the ports.
    pub fn receive(
        &mut self,
        snapshot: &Snapshot,
        now: Time,
        arrivals: &mut Vec<Arrival<F>>,
        sink: &mut impl Sink<F>,
    ) {
        let cx = self.context(snapshot, now);
        self.dispatcher
            .run(&mut self.staged, arrivals.drain(..), cx, sink);
        self.dispatcher.finish(sink);
    }

    /// Counts and emits a frame that the caller has decided to drop. Audit mode does not forward
    /// it.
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
            .output
            .emit_as_is(arrival, reason.into(), &packet, sink);
    }

    /// Judges frames that other workers have handed off, and returns how many.
    pub fn poll(&mut self, snapshot: &Snapshot, now: Time, sink: &mut impl Sink<F>) -> usize {
        let cx = self.context(snapshot, now);
        let mut taken = 0;
        for inbox in &mut self.inboxes {
            let mut batches = 0;
            // A fragment chain and its first fragment are sent together, and must be taken
            // together.
            while batches < BATCHES_PER_POLL || !self.dispatcher.fragment_chain.is_empty() {
                let len = inbox.slots().min(BATCH);
                let Some(mut chunk) = inbox.read_chunk(len).ok().filter(|_| len > 0) else {
                    break;
                };
                let (first, wrapped) = chunk.as_mut_slices();
                for messages in [first, wrapped] {
                    self.dispatcher.run_handoffs(messages, cx, sink);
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

    /// Expires fragments and flows for a few microseconds, and returns whether more work is due.
    /// Call it between batches, and a few times a second when idle.
    pub fn maintain(&mut self, snapshot: &Snapshot, now: Time, sink: &mut impl Sink<F>) -> bool {
        let cx = self.context(snapshot, now);
        self.dispatcher
            .expire_fragments(cx.time, Some(snapshot), sink);
        let has_more = self.dispatcher.tracker.sweep(cx, sink);
        self.dispatcher.finish(sink);
        has_more
    }

    /// A standby does not judge idle flows again when its policy changes, because the active box
    /// would not resend a flow that it cut by mistake. They are judged at their next packet, or
    /// once the box is active.
    pub fn set_standby(&mut self, is_standby: bool) {
        self.dispatcher.tracker.is_standby = is_standby;
    }

    /// Audit mode keeps flows that policy denies. So after a change of mode, the next calls must pass
    /// a snapshot that was compiled after [`picket_policy::Compiler::reevaluate_all_flows`].
    pub fn set_mode(&mut self, mode: Mode) {
        self.dispatcher.tracker.mode = mode;
        self.dispatcher.output.is_auditing = mode == Mode::Audit;
    }

    /// Names the clusters whose last known state is too old. New connections from or to their pods
    /// and Services are dropped, and existing flows continue. The ids must be those of the snapshot
    /// that the next calls pass.
    pub fn set_stale_clusters(&mut self, clusters: ClusterSet) {
        self.dispatcher.tracker.stale_clusters = clusters;
    }

    /// Drops every held fragment as timed out.
    pub fn drop_fragments(&mut self, sink: &mut impl Sink<F>) {
        self.dispatcher.expire_fragments(Time(u64::MAX), None, sink);
        self.dispatcher.finish(sink);
    }

    /// The context for one call. Time never goes backwards here, even if it does in a capture.
    pub(super) fn context<'a>(&mut self, snapshot: &'a Snapshot, now: Time) -> Context<'a> {
        self.latest = self.latest.max(now);
        Context {
            snapshot,
            time: self.latest,
            seconds: self.latest.seconds(),
        }
    }
}
