//! The tracker's fields, and how flows enter and leave its table.

use std::sync::Arc;

use picket_policy::{ClusterSet, DecisionCache, Snapshot};

use crate::conntrack::flow::Flow;
use crate::conntrack::hash::{Hash, Hasher};
use crate::conntrack::index::Slot;
use crate::conntrack::policy_batch::PolicyBatch;
use crate::conntrack::streams::Streams;
use crate::conntrack::table::{EvictFrom, Table};
use crate::conntrack::tombstones::Tombstones;
use crate::settings::Mode;
use crate::{
    CloseReason, Counters, DropReason, FlowView, FrameResult, Phase, Record, Settings, Sink, Time,
};

/// How many cut flows one new flow tries to evict, if their tombstones find no room.
const EVICTION_ATTEMPTS: usize = 4;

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

/// A packet that waits for inspection.
#[derive(Clone, Copy)]
pub enum Due {
    /// It opened the flow in this slot, with this result.
    Syn(Slot, FrameResult),
    Segment(Slot),
    /// It is from the middle of a connection that has no flow.
    Pickup,
}

pub struct Tracker {
    pub table: Table,
    pub tombstones: Tombstones,
    /// Clusters whose last known state is too old to identify their pods.
    pub stale_clusters: ClusterSet,
    pub(super) settings: Arc<Settings>,
    pub(super) counters: Arc<Counters>,
    /// Idle timeouts in seconds, indexed by [`Phase`].
    pub(super) timeouts: [u32; Phase::ALL.len()],
    pub(super) sweep: SweepProgress,
    /// The flows are replicas of another box's, so the sweep does not judge them again.
    pub is_standby: bool,
    pub mode: Mode,
    /// The last packet's flow had to be judged again, so the next packets' flows probably do too.
    pub is_reevaluating: bool,
    /// Set if the last packet's result is provisional. The caller must take it.
    pub due: Option<Due>,
    pub(super) policy_batch: PolicyBatch,
    pub decisions: DecisionCache,
}

impl Tracker {
    pub fn new(
        capacity: usize,
        sides: usize,
        hasher: Hasher,
        streams: Streams,
        settings: Arc<Settings>,
        counters: Arc<Counters>,
    ) -> Self {
        Self {
            table: Table::new(
                capacity,
                sides,
                settings.flows.cluster_percent.0,
                hasher.clone(),
                streams,
            ),
            tombstones: Tombstones::new(capacity, sides, hasher),
            stale_clusters: ClusterSet::default(),
            timeouts: std::array::from_fn(|at| Phase::ALL[at].timeout(&settings.timeouts)),
            mode: settings.enforcement.mode,
            settings,
            counters,
            sweep: SweepProgress::default(),
            is_standby: false,
            is_reevaluating: false,
            due: None,
            policy_batch: PolicyBatch::new(),
            decisions: DecisionCache::new(capacity),
        }
    }

    #[inline(always)]
    pub(super) fn insert<F>(
        &mut self,
        flow: &Flow,
        hash: Hash,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Result<Slot, DropReason> {
        self.make_room(flow, None, now, sink)?;
        Ok(self.table.insert(|| *flow, hash))
    }

    /// Evicts a flow if that is needed for `flow` to fit its side's share. `moving` is the slot that
    /// `flow` already has, if it is only changing sides.
    #[inline(always)]
    pub(super) fn make_room<F>(
        &mut self,
        flow: &Flow,
        moving: Option<Slot>,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Result<(), DropReason> {
        match self.table.has_free_slot(flow) {
            true => Ok(()),
            false => self.evict_for(flow, moving, now, sink),
        }
    }

    #[inline(never)]
    fn evict_for<F>(
        &mut self,
        flow: &Flow,
        moving: Option<Slot>,
        now: u32,
        sink: &mut impl Sink<F>,
    ) -> Result<(), DropReason> {
        let mut from = EvictFrom::AnySide;
        for _ in 0..EVICTION_ATTEMPTS {
            let victim = self.table.victim(flow, from)?;
            let Some(victim) = victim.filter(|victim| Some(*victim) != moving) else {
                return Ok(());
            };
            // An unanswered or finished flow could be evicted even if it were not cut.
            if self.leave_tombstone(victim, now) || self.table[victim].phase.is_evictable() {
                self.remove(victim, CloseReason::Evicted, now, sink);
                self.counters.flows_evicted.add(1);
                return Ok(());
            }
            self.table.defer_eviction(victim);
            from = EvictFrom::OwnSide;
        }
        Err(DropReason::Quota)
    }

    /// Records the flow in `slot` if it is cut. Returns false if it is and there is no room.
    #[inline]
    pub(super) fn leave_tombstone(&mut self, slot: Slot, now: u32) -> bool {
        let flow = &self.table[slot];
        if flow.ended.is_none() {
            return true;
        }
        self.tombstones.insert(flow, self.expiry(flow), now)
    }

    pub fn import_tombstone(&mut self, record: &Record, now: u32) {
        let flow = record.resume(now);
        if flow.ended.is_some() && !self.is_expired(&flow, now) {
            self.tombstones.restore(&flow, self.expiry(&flow), now);
        }
    }

    /// The first second at which `flow` has expired.
    fn expiry(&self, flow: &Flow) -> u32 {
        flow.last_seen.saturating_add(self.timeout(flow) + 1)
    }

    /// Whether the source and the cluster of `flow` have room for another established flow.
    #[inline(always)]
    pub(super) fn may_pin(&self, flow: &Flow, snapshot: &Snapshot) -> bool {
        self.table.may_pin(flow, || snapshot.is_shared(flow.side()))
    }

    pub(super) fn is_auditing(&self) -> bool {
        self.mode == Mode::Audit
    }

    pub(super) fn cut<F>(
        &mut self,
        slot: Slot,
        reason: DropReason,
        now: u32,
        sink: &mut impl Sink<F>,
    ) {
        self.table.stop_inspecting(slot, 0);
        self.table.modify(slot, |flow| {
            (flow.ended, flow.last_seen) = (Some(reason), now);
        });
        sink.flow_closed(&Record::of(&self.table[slot], now), CloseReason::Cut);
        self.counters.flows_revoked.add(1);
    }

    /// How many seconds `flow` may idle.
    #[inline]
    fn timeout(&self, flow: &Flow) -> u32 {
        let timeout = self.timeouts[flow.phase as usize];
        match flow.ended {
            Some(_) => timeout.min(self.settings.timeouts.revoked.0),
            None => timeout,
        }
    }

    pub(super) fn is_expired(&self, flow: &Flow, now: u32) -> bool {
        now.saturating_sub(flow.last_seen) > self.timeout(flow)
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
        sink.flow_removed(FlowView::new(slot, &self.table[slot]));
        if self.table[slot].ended.is_none() {
            sink.flow_closed(&Record::of(&self.table[slot], now), close_reason);
        }
        self.table.remove(slot);
    }
}
