//! Judges existing flows again after the policy changes.
//!
//! A flow is judged at its next packet or when the sweep reaches it, in the direction in which it
//! was opened. If it is now denied, or the pod at either end has changed, it is cut: it stays in
//! the table and drops its packets. Otherwise the server's next packet could open it in reverse.

use arrayvec::ArrayVec;
use picket_policy::FlowHistory;

use super::state::{Context, Tracker};
use crate::conntrack::admission::Admission;
use crate::conntrack::index::Slot;
use crate::conntrack::policy_batch::PolicyBatch;
use crate::conntrack::streams::UNREAD;
use crate::{DropReason, FrameResult, Sink};

/// Flows that are judged together.
pub type Slots = ArrayVec<Slot, { PolicyBatch::CAPACITY }>;

impl Tracker {
    /// Judges the current packet's flow again if the policy has changed. In audit mode the flow is
    /// not cut, and the denial is returned instead.
    pub(super) fn reevaluate<F>(
        &mut self,
        slot: Slot,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        let last_judged = self.mark_current(slot, cx)?;
        self.is_reevaluating = true;
        let admission = self.judge_open_flow(slot, last_judged, cx);
        self.apply_admission(slot, admission, cx, sink)
    }

    /// Whether `slot` holds a flow that should be judged again without waiting for its next packet.
    /// Audit mode waits, so that there is a packet to report.
    pub(super) fn is_outdated(&self, slot: Slot, cx: Context<'_>) -> bool {
        let flow = &self.table[slot];
        self.table.streams.generation(flow) != cx.snapshot.generation()
            && flow.generation != UNREAD
            && !(self.is_auditing() || self.is_standby)
            && !flow.key.is_vacant()
            && flow.ended.is_none()
            && !self.is_expired(flow, cx.seconds)
    }

    /// Judges the outdated flows among `slots` again, as one batch.
    #[inline(never)]
    pub fn reevaluate_all<F>(
        &mut self,
        mut slots: Slots,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) {
        let mut last_judged = ArrayVec::<u32, { PolicyBatch::CAPACITY }>::new();
        slots.retain(|&mut slot| {
            let generation = self
                .is_outdated(slot, cx)
                .then(|| self.mark_current(slot, cx));
            last_judged.extend(generation.flatten());
            generation.flatten().is_some()
        });
        if slots.is_empty() {
            return;
        }
        let flows = || slots.iter().map(|slot| &self.table[*slot]);
        flows().for_each(|flow| PolicyBatch::prefetch(&flow.key, cx.snapshot));
        let flows = flows().map(|flow| (&flow.key, flow.opener));
        let policy = (cx.snapshot, &mut self.decisions);
        (self.policy_batch).judge(flows, policy, &self.settings, |_| {});
        for (position, slot) in slots.into_iter().enumerate() {
            // The batch judges every flow as a new connection.
            let admission = match self.policy_batch.may_be_service(position, cx.snapshot) {
                true => self.judge_open_flow(slot, last_judged[position], cx),
                false => self.policy_batch.admission(position, &self.settings),
            };
            self.apply_admission(slot, admission, cx, sink);
        }
    }

    fn judge_open_flow(&self, slot: Slot, last_judged: u32, cx: Context<'_>) -> Admission {
        let (flow, opened) = (&self.table[slot], self.table.opened_in(slot));
        let history = FlowHistory {
            opened,
            last_judged,
        };
        Admission::of_open_flow(&flow.key, flow.opener, history, cx.snapshot, &self.settings)
    }

    /// Marks a flow as judged under the current policy. If the change may affect it, returns the
    /// generation that last judged it, and the caller must judge it again.
    fn mark_current(&mut self, slot: Slot, cx: Context<'_>) -> Option<u32> {
        let (flow, generation) = (&self.table[slot], cx.snapshot.generation());
        if flow.ended.is_some() || self.table.streams.generation(flow) == generation {
            return None;
        }
        let [one, other] = [flow.opener, flow.opener.other()].map(|end| flow.key.address(end));
        let judged = self.table.replace_generation(slot, generation);
        (!cx.snapshot.unchanged_since(judged, one, other)).then_some(judged)
    }

    /// Cuts the live flow in `slot` if it is blocked, in audit mode too. Returns whether it did.
    #[inline]
    pub(super) fn cut_if_blocked<F>(
        &mut self,
        slot: Slot,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let (flow, blocks) = (&self.table[slot], cx.snapshot.blocks());
        let is_blocked = !blocks.is_empty()
            && (flow.block(self.table.opened_in(slot), cx.snapshot, blocks)).is_some();
        if is_blocked {
            self.cut(slot, DropReason::Blocked, cx.seconds, sink);
        }
        is_blocked
    }

    fn apply_admission<F>(
        &mut self,
        slot: Slot,
        admission: Admission,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Option<FrameResult> {
        if self.cut_if_blocked(slot, cx, sink) {
            return None;
        }
        self.update_meter(slot, cx.snapshot);
        let flow = &self.table[slot];
        let cut_reason = admission.cut_reason(flow.tokens);
        let tokens = cut_reason.map_or(admission.tokens, |_| flow.tokens);
        if (flow.tokens, flow.account) != (tokens, admission.account) {
            self.table.modify(slot, |flow| {
                (flow.tokens, flow.account) = (tokens, admission.account);
            });
        }
        let may_be_inspected = cx.snapshot.has_request_rules() || self.table[slot].is_inspected();
        let reason = match cut_reason {
            Some(reason) => reason,
            None if !may_be_inspected || self.update_inspection(slot, admission.inspection, cx) => {
                return None;
            }
            None => DropReason::Revoked,
        };
        if self.is_auditing() {
            self.table.stop_inspecting(slot, cx.snapshot.generation());
            let rule = admission.result.rule;
            return Some(FrameResult {
                rule,
                ..reason.into()
            });
        }
        self.cut(slot, reason, cx.seconds, sink);
        None
    }
}
