//! The tracker's fields, and how flows enter and leave its table.

use std::sync::Arc;

use picket_policy::Snapshot;

use crate::conntrack::flow::Flow;
use crate::conntrack::hash::Hash;
use crate::conntrack::index::Slot;
use crate::conntrack::policy_batch::PolicyBatch;
use crate::conntrack::table::Table;
use crate::settings::Mode;
use crate::{CloseReason, Counters, DropReason, Phase, Record, Settings, Sink, Time};

#[derive(Default)]
pub struct SweepProgress {
    pub next: Slot,
    pub passes: u32,
    /// Slot visits that are due, multiplied by the length of a pass in milliseconds.
    pub due: u64,
    pub updated: Time,
}

/// The policy and time that a batch of frames is judged under.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub snapshot: &'a Snapshot,
    pub time: Time,
    pub seconds: u32,
}

pub struct Tracker {
    pub table: Table,
    pub(super) settings: Arc<Settings>,
    pub(super) counters: Arc<Counters>,
    /// Idle timeouts in seconds, indexed by [`Phase`].
    pub(super) timeouts: [u32; Phase::ALL.len()],
    pub(super) sweep: SweepProgress,
    /// The flows are replicas of another box's, so the sweep does not judge them again.
    pub is_standby: bool,
    /// The last packet's flow had to be judged again, so the next packets' flows probably do too.
    pub is_reevaluating: bool,
    pub(super) policy_batch: PolicyBatch,
}

impl Tracker {
    pub fn new(table: Table, settings: Arc<Settings>, counters: Arc<Counters>) -> Self {
        Self {
            table,
            timeouts: std::array::from_fn(|at| Phase::ALL[at].timeout(&settings.timeouts)),
            settings,
            counters,
            sweep: SweepProgress::default(),
            is_standby: false,
            is_reevaluating: false,
            policy_batch: PolicyBatch::new(),
        }
    }

    #[inline]
    pub(super) fn insert<F>(
        &mut self,
        flow: Flow,
        hash: Hash,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Result<Slot, DropReason> {
        if let Some(victim) = self.table.victim(flow.account)? {
            self.remove(victim, CloseReason::Evicted, now, sink);
            self.counters.flows_evicted.add(1);
        }
        Ok(self.table.insert(flow, hash))
    }

    pub(super) fn is_auditing(&self) -> bool {
        self.settings.enforcement.mode == Mode::Audit
    }

    pub(super) fn cut<F>(
        &mut self,
        slot: Slot,
        reason: DropReason,
        now: u32,
        sink: &mut impl Sink<F>,
    ) {
        let flow = &mut self.table[slot];
        (flow.ended, flow.generation, flow.last_seen) = (Some(reason), 0, now);
        sink.flow_closed(&Record::of(flow, now), CloseReason::Cut);
        self.table.mark_changed(slot);
        self.counters.flows_revoked.add(1);
    }

    pub(super) fn is_expired(&self, flow: &Flow, now: u32) -> bool {
        let mut timeout = self.timeouts[flow.phase as usize];
        if flow.ended.is_some() {
            timeout = timeout.min(self.settings.timeouts.revoked.0);
        }
        now.saturating_sub(flow.last_seen) > timeout
    }

    /// Removes the flow in `slot` if it has timed out, and returns whether it did.
    pub(super) fn expire<F>(&mut self, slot: Slot, now: u32, sink: &mut impl Sink<F>) -> bool {
        let is_expired = self.is_expired(&self.table[slot], now);
        if is_expired {
            self.remove(slot, CloseReason::Expired, now, sink);
            self.counters.flows_expired.add(1);
        }
        is_expired
    }

    #[inline]
    pub(super) fn remove<F>(
        &mut self,
        slot: Slot,
        close_reason: CloseReason,
        now: u32,
        sink: &mut impl Sink<F>,
    ) {
        if self.table[slot].ended.is_none() {
            sink.flow_closed(&Record::of(&self.table[slot], now), close_reason);
        }
        self.table.remove(slot);
    }
}
