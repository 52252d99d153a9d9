//! Brings flows up to a new policy.
//!
//! A flow catches up at its next packet or when the sweep passes, in the direction in which it was
//! opened. If it is no longer allowed, or a pod at either end has changed, it stays as a dropping
//! entry: without one, the server's next packet could be picked up as a new flow the other way.

use arrayvec::ArrayVec;

use super::state::{Context, Tracker};
use crate::conntrack::admission::Admission;
use crate::conntrack::index::Slot;
use crate::conntrack::policy_batch::PolicyBatch;
use crate::{FrameResult, Sink};

/// Flows that are judged together.
pub type Slots = ArrayVec<Slot, { PolicyBatch::CAPACITY }>;

impl Tracker {
    /// For a packet's own flow. Audit mode ends no flow, and returns the denial.
    pub(super) fn reevaluate<F>(
        &mut self,
        slot: Slot,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        self.mark_current(slot, cx).then_some(())?;
        self.is_reevaluating = true;
        let flow = &self.table[slot];
        let admission = Admission::of(&flow.key, flow.opener, cx.snapshot, &self.settings, |_| {});
        self.apply_admission(slot, admission, cx.seconds, sink)
    }

    /// Whether the flow in `slot`, if there is one, is to be caught up ahead of its next packet. Audit
    /// mode leaves it to that packet, which can be reported.
    pub(super) fn is_stale(&self, slot: Slot, cx: Context<'_>) -> bool {
        let flow = &self.table[slot];
        flow.generation != cx.snapshot.generation()
            && !(self.is_auditing() || self.is_standby)
            && !flow.key.is_vacant()
            && flow.ended.is_none()
            && !self.is_expired(flow, cx.seconds)
    }

    /// For any slots, whether or not they need it.
    #[inline(never)]
    pub fn reevaluate_all<F>(
        &mut self,
        mut slots: Slots,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        slots.retain(|slot| self.is_stale(*slot, cx) && self.mark_current(*slot, cx));
        if slots.is_empty() {
            return;
        }
        let flows = || slots.iter().map(|slot| &self.table[*slot]);
        flows().for_each(|flow| PolicyBatch::prefetch(&flow.key, cx.snapshot));
        let flows = flows().map(|flow| (&flow.key, flow.opener));
        (self.policy_batch).judge(flows, cx.snapshot, &self.settings, |_| {});
        for (position, slot) in slots.into_iter().enumerate() {
            let admission = self.policy_batch.admission(position, &self.settings);
            self.apply_admission(slot, admission, cx.seconds, sink);
        }
    }

    /// Marks a flow as current, and says whether it must therefore be [reviewed](Self::apply_admission).
    fn mark_current(&mut self, slot: Slot, cx: Context<'_>) -> bool {
        let (flow, generation) = (&mut self.table[slot], cx.snapshot.generation());
        if flow.ended.is_some() || flow.generation == generation {
            return false;
        }
        let judged = std::mem::replace(&mut flow.generation, generation);
        let [one, other] = [flow.opener, flow.opener.other()].map(|end| flow.key.address(end));
        !cx.snapshot.unchanged_since(judged, one, other)
    }

    fn apply_admission<F>(
        &mut self,
        slot: Slot,
        admission: Admission,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        let flow = &mut self.table[slot];
        let cut_reason = admission.cut_reason(flow.tokens);
        if cut_reason.is_none() && flow.tokens != admission.tokens {
            flow.tokens = admission.tokens;
            self.table.changed.insert(slot);
        }
        if self.table[slot].account != admission.account {
            self.table
                .modify(slot, |flow| flow.account = admission.account);
        }
        let reason = cut_reason?;
        if self.is_auditing() {
            let rule = admission.result.rule;
            return Some(FrameResult {
                rule,
                ..reason.into()
            });
        }
        self.cut(slot, reason, now, sink);
        None
    }
}
