//! A background pass over the table that expires idle flows and judges outdated ones again, a few at a
//! time.

use super::reevaluate::Slots;
use super::state::{Context, Tracker};
use crate::conntrack::index::Slot;
use crate::conntrack::policy_batch::PolicyBatch;
use crate::{Record, Sink};

/// How long one pass over the table takes.
const PERIOD_MS: u64 = 5000;

/// A busy flow is reported as changed once in this many passes, so that its replicas do not expire.
const REFRESH_PASSES: u32 = 6;
/// How far a replica's `last_seen` may lag behind the flow's.
pub const REFRESH_SECONDS: u32 = (REFRESH_PASSES + 1) * (PERIOD_MS / 1000) as u32;

const _: () = assert!(REFRESH_SECONDS as u64 == Record::MAX_IDLE_ERROR.as_secs());

/// The work that one step may do, in visits. It keeps a step to some tens of microseconds.
const STEP: u32 = 384;
/// The cost in visits of expiring a flow, and of judging one.
const EXPIRY: u32 = 16;
const REEVALUATION_COST: u32 = 64;

const _: () = assert!(STEP.div_ceil(REEVALUATION_COST) as usize <= PolicyBatch::CAPACITY);

impl Tracker {
    /// Does one step of the work that is due, and returns whether more is due.
    pub fn sweep<F>(&mut self, cx: Context<'_>, sink: &mut impl Sink<F>) -> bool {
        let high_water = self.table.high_water();
        let elapsed = (cx.time.0 - self.sweep.updated.0).min(PERIOD_MS);
        self.sweep.updated = cx.time;
        self.sweep.due = (self.sweep.due + elapsed * u64::from(high_water))
            .min(PERIOD_MS * u64::from(high_water));

        let (mut work, mut behind) = (0, Slots::new());
        while self.sweep.due >= PERIOD_MS && work < STEP {
            let slot = self.sweep.next;
            self.sweep.next = if slot + 1 < high_water { slot + 1 } else { 0 };
            self.sweep.passes = self.sweep.passes.wrapping_add((slot == 0).into());
            self.sweep.due -= PERIOD_MS;
            work += self.visit(slot, &mut behind, cx, sink);
        }
        self.reevaluate_all(behind, cx, sink);
        self.sweep.due >= PERIOD_MS
    }

    /// Makes a whole pass due.
    pub(super) fn sweep_now(&mut self, cx: Context<'_>) {
        self.sweep.updated = cx.time;
        self.sweep.due = PERIOD_MS * u64::from(self.table.high_water());
    }

    /// Returns the cost of the visit.
    fn visit<F>(
        &mut self,
        slot: Slot,
        behind: &mut Slots,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> u32 {
        if self.table[slot].key.is_vacant() {
            return 1;
        }
        if self.expire(slot, cx.seconds, sink) {
            return EXPIRY;
        }
        // Slots are refreshed in runs, so that replicas are written evenly and in long pieces.
        let is_turn = (slot / STEP)
            .wrapping_add(self.sweep.passes)
            .is_multiple_of(REFRESH_PASSES);
        if is_turn && cx.seconds.saturating_sub(self.table[slot].last_seen) <= REFRESH_SECONDS {
            self.table.mark_changed(slot);
        }
        if !self.is_outdated(slot, cx) {
            return 1;
        }
        behind.push(slot);
        REEVALUATION_COST
    }
}
