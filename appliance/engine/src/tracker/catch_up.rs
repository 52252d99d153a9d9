//! Brings flows up to a new policy.
//!
//! A flow catches up at its next packet or when the sweep passes, in the direction in which it was
//! opened. If it is no longer allowed, or a pod at either end has changed, it stays as a dropping
//! entry: without one, the server's next packet could be picked up as a new flow the other way.

use arrayvec::ArrayVec;

use super::{Moment, Tracker};
use crate::admission::Admission;
use crate::docket::Docket;
use crate::flow::Slot;
use crate::{FrameResult, Sink};

/// Flows that are judged together.
pub type Slots = ArrayVec<Slot, { Docket::CAPACITY }>;

impl Tracker {
    /// For a packet's own flow. Audit mode ends no flow, and returns the denial.
    pub(super) fn catch_up<F>(
        &mut self,
        slot: Slot,
        at: Moment<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        self.renew(slot, at).then_some(())?;
        self.is_catching_up = true;
        let flow = &self.table[slot];
        let admission = Admission::of(&flow.key, flow.opener, at.snapshot, &self.settings, |_| {});
        self.review(slot, admission, at.seconds, sink)
    }

    /// Whether the flow in `slot`, if there is one, is to be caught up ahead of its next packet. Audit
    /// mode leaves it to that packet, which can be reported.
    pub(super) fn is_behind_policy(&self, slot: Slot, at: Moment<'_>) -> bool {
        let flow = &self.table[slot];
        flow.generation != at.snapshot.generation()
            && !(self.is_auditing() || self.is_standby)
            && !flow.key.is_vacant()
            && flow.ended.is_none()
            && !self.is_due(flow, at.seconds)
    }

    /// For any slots, whether or not they need it.
    #[inline(never)]
    pub fn catch_up_all<F>(&mut self, mut slots: Slots, at: Moment<'_>, sink: &mut impl Sink<F>) {
        slots.retain(|slot| self.is_behind_policy(*slot, at) && self.renew(*slot, at));
        if slots.is_empty() {
            return;
        }
        let flows = || slots.iter().map(|slot| &self.table[*slot]);
        flows().for_each(|flow| Docket::expect(&flow.key, at.snapshot));
        let flows = flows().map(|flow| (&flow.key, flow.opener));
        (self.docket).judge(flows, at.snapshot, &self.settings, |_| {});
        for (position, slot) in slots.into_iter().enumerate() {
            let admission = self.docket.admission(position, &self.settings);
            self.review(slot, admission, at.seconds, sink);
        }
    }

    /// Marks a flow as current, and says whether it must therefore be [reviewed](Self::review).
    fn renew(&mut self, slot: Slot, at: Moment<'_>) -> bool {
        let (flow, generation) = (&mut self.table[slot], at.snapshot.generation());
        if flow.ended.is_some() || flow.generation == generation {
            return false;
        }
        let judged = std::mem::replace(&mut flow.generation, generation);
        let [one, other] = [flow.opener, flow.opener.other()].map(|end| flow.key.address(end));
        !at.snapshot.unchanged_since(judged, one, other)
    }

    fn review<F>(
        &mut self,
        slot: Slot,
        admission: Admission,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        let flow = &mut self.table[slot];
        let objection = admission.objection(flow.tokens);
        if objection.is_none() && flow.tokens != admission.tokens {
            flow.tokens = admission.tokens;
            self.table.changed.insert(slot);
        }
        if self.table[slot].account != admission.account {
            self.table
                .refile(slot, |flow| flow.account = admission.account);
        }
        let reason = objection?;
        if self.is_auditing() {
            let rule = admission.outcome.rule;
            return Some(FrameResult {
                rule,
                ..reason.into()
            });
        }
        self.end(slot, reason, now, sink);
        None
    }
}
