//! Visits idle flows, to expire them and to bring them up to date with policy, a few at a time.

use super::{Moment, Tracker};
use crate::Time;
use crate::flow::Slot;

/// How long one pass over the table takes.
const PERIOD_MS: u64 = 5000;

/// The work that one step may do, in visits. It keeps a step to some tens of microseconds.
const STEP: u32 = 1024;
/// What expiring or judging a flow counts as.
const HEAVY_VISIT: u32 = 16;

#[derive(Default)]
pub struct Progress {
    next: Slot,
    /// Visits that are due, times [`PERIOD_MS`].
    due: u64,
    updated: Time,
}

impl Tracker {
    /// Does some of the work that is due, and says whether more is.
    pub fn sweep(&mut self, at: Moment<'_>) -> bool {
        let reach = self.table.reach();
        let elapsed = (at.time.0 - self.sweep.updated.0).min(PERIOD_MS);
        self.sweep.updated = at.time;
        self.sweep.due =
            (self.sweep.due + elapsed * u64::from(reach)).min(PERIOD_MS * u64::from(reach));

        let mut work = 0;
        while self.sweep.due >= PERIOD_MS && work < STEP {
            let slot = self.sweep.next;
            self.sweep.next = if slot + 1 < reach { slot + 1 } else { 0 };
            self.sweep.due -= PERIOD_MS;
            work += if self.visit(slot, at) { HEAVY_VISIT } else { 1 };
        }
        self.sweep.due >= PERIOD_MS
    }

    /// Says whether there was anything to do.
    fn visit(&mut self, slot: Slot, at: Moment<'_>) -> bool {
        if self.table[slot].key.is_vacant() {
            return false;
        }
        if self.expire(slot, at.seconds) {
            return true;
        }
        let flow = &self.table[slot];
        // Audit mode leaves it to the flow's next packet, which can be reported.
        let is_behind = flow.ended.is_none()
            && flow.generation != at.snapshot.generation()
            && !self.is_auditing();
        if is_behind {
            self.catch_up(slot, at);
        }
        is_behind
    }
}
