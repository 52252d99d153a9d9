//! A worker's flows, seen from outside. Each call does a few microseconds' work, so a daemon can
//! make it between batches.

use picket_policy::Snapshot;

use super::api::Worker;
use crate::{DropReason, Frame, Record, Sink, Time};

impl<F: Frame> Worker<F> {
    /// Shows `visit` some flows, starting at slot `from`, until it returns false. Returns the slot
    /// to go on from, or `None` at the end of the table.
    pub fn scan(&self, from: u32, now: Time, visit: impl FnMut(&Record) -> bool) -> Option<u32> {
        self.dispatcher.tracker.scan(from, now.seconds(), visit)
    }

    /// Like [`Worker::scan`], for the slots that have changed since `take` last accepted them:
    /// a flow opened, changed phase, ended or went. Busy flows also come round twice a minute.
    /// Whoever keeps the last record of each slot thus has a copy of the table. A reader that falls
    /// behind loses nothing, and skips the states in between.
    pub fn changes(
        &mut self,
        from: u32,
        now: Time,
        take: impl FnMut(u32, Option<&Record>) -> bool,
    ) -> Option<u32> {
        self.dispatcher.tracker.changes(from, now.seconds(), take)
    }

    /// Makes [`Worker::changes`] report every slot again.
    pub fn mark_all_changed(&mut self) {
        let table = &mut self.dispatcher.tracker.table;
        table.changed.insert_below(table.high_water());
    }

    /// Adds or replaces a flow that [`Steering::owner_of`](crate::Steering::owner_of) gives to this
    /// worker. It is judged by `snapshot`, and becomes a dropping entry if that denies it. The
    /// result is then the reason. It fails if the flow has expired or there is no room.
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

    /// Removes a flow without a trace, and says whether it was here.
    pub fn forget(&mut self, record: &Record) -> bool {
        self.dispatcher.tracker.forget(record)
    }

    /// Turns a live flow into a dropping entry, and says whether it was here.
    pub fn kill(&mut self, record: &Record, now: Time, sink: &mut impl Sink<F>) -> bool {
        self.dispatcher.tracker.kill(record, now.seconds(), sink)
    }
}
