//! Listing, importing and removing a worker's flows. Each call takes a few microseconds, so the
//! daemon can make it between batches.

use picket_policy::{Side, Snapshot};

use super::api::Worker;
use crate::{DropReason, Frame, Record, Sink, Time};

impl<F: Frame> Worker<F> {
    /// Calls `visit` on some flows, starting at slot `from`, until it returns false. Returns the
    /// slot to continue from, or `None` at the end of the table.
    pub fn scan(&self, from: u32, now: Time, visit: impl FnMut(&Record) -> bool) -> Option<u32> {
        self.dispatcher.tracker.scan(from, now.seconds(), visit)
    }

    /// Like [`Worker::scan`], but only for slots that have changed since `take` last accepted them:
    /// a flow was opened, changed phase, was cut or was removed. Busy flows are also reported twice
    /// a minute. A reader that keeps the last record of each slot has a copy of the table. One that
    /// falls behind skips only intermediate states.
    ///
    /// Each call covers the flows that `side` opened, so the caller can serve the sides in turn.
    pub fn changes(
        &mut self,
        side: Side,
        from: u32,
        now: Time,
        take: impl FnMut(u32, Option<&Record>) -> bool,
    ) -> Option<u32> {
        self.dispatcher
            .tracker
            .changes(side.0.into(), from, now.seconds(), take)
    }

    /// Offers `take` the evicted cut flows of `side` whose tombstones are not saved yet, and returns
    /// whether it accepted them all. After the first call it must be repeated, since cut flows keep
    /// their room while too many wait.
    pub fn take_tombstones(
        &mut self,
        side: Side,
        now: Time,
        mut take: impl FnMut(&Record) -> bool,
    ) -> bool {
        let tombstones = &mut self.dispatcher.tracker.tombstones;
        tombstones.take_unsaved(side.0.into(), |flow| take(&Record::of(flow, now.seconds())))
    }

    /// Restores a tombstone from [`Worker::take_tombstones`]. It covers all of a client's ports, so
    /// every worker needs it.
    pub fn import_tombstone(&mut self, record: &Record, now: Time) {
        self.dispatcher
            .tracker
            .import_tombstone(record, now.seconds());
    }

    /// Makes [`Worker::changes`] report every slot again, in the next pass over side 0.
    pub fn mark_all_changed(&mut self) {
        let table = &mut self.dispatcher.tracker.table;
        let end = table.high_water();
        table.changed[0].insert_below(end);
    }

    /// Makes [`Worker::changes`] report every flow that has had a packet since it was last reported.
    /// It reads the whole table.
    pub fn mark_active_changed(&mut self) {
        self.dispatcher.tracker.mark_active_changed();
    }

    /// Adds those of the saved `records` that belong to this worker, and returns how many found no
    /// room. Call it before the first frame. No flow carries a packet before it has been judged
    /// against the policy, and [`Worker::maintain`] judges the idle ones.
    pub fn restore(
        &mut self,
        records: &[Record],
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> usize {
        let cx = self.context(snapshot, now);
        let it = &mut self.dispatcher;
        let is_alone = it.outbox.workers() == 1;
        let is_ours = |flow: &&Record| is_alone || it.steering.owner_of(flow) == it.number;
        let lost = it.tracker.restore(records.iter().filter(is_ours), cx, sink);
        it.finish(sink);
        lost
    }

    /// Adds or replaces a flow that [`Steering::owner_of`](crate::Steering::owner_of) assigns to
    /// this worker, and judges it against `snapshot`. Returns the reason if the flow is cut. Fails
    /// if the flow has expired or there is no room.
    pub fn import(
        &mut self,
        record: &Record,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> Result<Option<DropReason>, DropReason> {
        let cx = self.context(snapshot, now);
        let imported = self.dispatcher.tracker.import(record, cx, sink);
        self.dispatcher.finish(sink);
        imported
    }

    /// Whether the flow here is in an earlier state than `record`, or is an earlier connection on
    /// its ports. `None` if there is none.
    pub fn is_behind(&self, record: &Record, now: Time) -> Option<bool> {
        self.dispatcher.tracker.is_behind(record, now.seconds())
    }

    /// Removes a flow without reporting it as closed, and returns whether it was here.
    pub fn forget(&mut self, record: &Record) -> bool {
        self.dispatcher
            .tracker
            .forget(record, self.latest.seconds())
    }

    /// Cuts a flow if `snapshot` blocks it, without waiting for its next packet. Returns whether a
    /// block has cut it, now or earlier.
    pub fn apply_blocks(
        &mut self,
        record: &Record,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let cx = self.context(snapshot, now);
        self.dispatcher.tracker.apply_blocks(record, cx, sink)
    }

    /// Cuts a live flow, and returns whether it was here.
    pub fn kill(&mut self, record: &Record, now: Time, sink: &mut impl Sink<F>) -> bool {
        self.dispatcher.tracker.kill(record, now.seconds(), sink)
    }
}
