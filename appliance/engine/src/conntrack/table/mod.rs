//! One worker's flows, in memory that is allocated once.
//!
//! When a side has used its share (see `shares`), a cut, unanswered or finished flow is evicted to
//! make room. If there is none, the new flow is refused: an established flow is never evicted.

mod flow_index;
mod shares;
mod slot_set;
mod source_counts;

use std::ops::{Index, IndexMut};

use flow_index::FlowIndex;
use picket_policy::{MeterId, MeterTable, Side};
pub use shares::EvictFrom;
use shares::Shares;
use slot_set::SlotSet;

use super::flow::Flow;
use super::hash::{Hash, Hasher};
use super::index::Slot;
use super::lists::Lists;
use super::phase::Phase;
use super::streams::Streams;
use crate::wire::Key;
use crate::{DropReason, memory};

/// The lists of slots that have been used and freed.
const FREED_LOW: usize = 0;
const FREED_HIGH: usize = 1;
/// From here on, a list for each account of its evictable flows: cut ones first, then oldest first.
const EVICTABLE: usize = 2;

pub struct Table {
    hasher: Hasher,
    flow_index: FlowIndex,
    flows: Box<[Flow]>,
    /// For each slot, the policy generation in which its flow opened. [`Flow`] has no room for it.
    opened_in: Box<[u32]>,
    /// For each slot, its flow's packet count when it was last reported as changed.
    pub reported_packets: Box<[u32]>,
    /// For each slot, the meter of the border rule whose limit its flow counts against.
    meters: Box<[Option<MeterId>]>,
    /// Set once a flow has had a meter.
    meter_table: Option<MeterTable>,
    pub streams: Streams,
    lists: Lists,
    /// Slots whose flow was opened, changed phase, was cut or was removed since it was last
    /// reported. There is a set for each opening side, so that one's churn does not delay another's.
    pub changed: Box<[SlotSet]>,
    shares: Shares,
    /// Slots from here on have never been used.
    high_water: Slot,
}

impl Table {
    pub fn new(
        capacity: usize,
        sides: usize,
        percent: usize,
        hasher: Hasher,
        streams: Streams,
    ) -> Self {
        let shares = Shares::new(capacity, sides, percent, hasher.clone());
        let vacant = Flow::vacant();
        Self {
            hasher,
            flow_index: FlowIndex::new(capacity),
            flows: memory::table(capacity, |_| vacant),
            opened_in: memory::table(capacity, |_| 0),
            reported_packets: memory::table(capacity, |_| 0),
            meters: memory::table(capacity, |_| None),
            meter_table: None,
            streams,
            lists: Lists::new(capacity, EVICTABLE + shares.account_count()),
            changed: (0..sides).map(|_| SlotSet::new(capacity)).collect(),
            shares,
            high_water: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.flow_index.len()
    }

    /// All flows are in the slots below this.
    pub fn high_water(&self) -> Slot {
        self.high_water
    }

    pub fn opened_in(&self, slot: Slot) -> u32 {
        self.opened_in[slot as usize]
    }

    #[inline]
    pub fn set_opened_in(&mut self, slot: Slot, generation: u32) {
        self.opened_in[slot as usize] = generation;
    }

    pub fn meter(&self, slot: Slot) -> Option<MeterId> {
        self.meters[slot as usize]
    }

    /// Records that the flow in `slot` has been added to `meter`. It is removed again when it ends.
    pub fn set_meter(&mut self, slot: Slot, meter: MeterId, table: &MeterTable) {
        self.meter_table.get_or_insert_with(|| table.clone());
        self.meters[slot as usize] = Some(meter);
    }

    #[inline]
    pub fn release_meter(&mut self, slot: Slot) {
        if let Some(table) = &self.meter_table
            && let Some(meter) = self.meters[slot as usize].take()
        {
            table[meter].remove_flow();
        }
    }

    /// Gives the flow in `slot`, whose SYN had the sequence number `seq`, a stream.
    pub fn start_inspecting(&mut self, slot: Slot, seq: u32) {
        self.streams.open(slot, &mut self.flows[slot as usize], seq);
    }

    /// Frees the stream of the flow in `slot`, if it has one, and sets the flow's generation.
    #[inline]
    pub fn stop_inspecting(&mut self, slot: Slot, generation: u32) {
        if let Some(stream) = self[slot].stream() {
            self.streams.close(stream);
        }
        self[slot].generation = generation;
    }

    /// Records that `generation` judges the flow in `slot`, and returns the one that did before.
    #[inline]
    pub fn replace_generation(&mut self, slot: Slot, generation: u32) -> u32 {
        (self.streams).replace_generation(&mut self.flows[slot as usize], generation)
    }

    /// Hashes `key` and prefetches its bucket.
    #[inline(always)]
    pub fn hash_and_prefetch(&self, key: &Key) -> Hash {
        let hash = self.hasher.hash(key);
        self.prefetch_bucket(hash);
        hash
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: Hash) {
        self.flow_index.preferred().prefetch(hash);
    }

    /// Returns the likeliest slot for `hash`, and prefetches it.
    #[inline(always)]
    pub fn guess(&self, hash: Hash) -> Slot {
        let slot = self.flow_index.preferred().guess(hash);
        self.prefetch(slot);
        slot
    }

    #[inline(always)]
    fn prefetch(&self, slot: Slot) {
        let flow = self.flows.as_ptr().wrapping_add(slot as usize);
        memory::prefetch(flow);
        memory::prefetch(flow.wrapping_byte_add(64));
    }

    /// Prefetches what inserting a flow with this hash will write.
    #[inline]
    pub fn prefetch_for_insert(&self, hash: Hash) {
        self.flow_index.prefetch_for_insert(hash);
    }

    #[inline]
    pub fn find(&self, key: &Key, hash: Hash) -> Option<Slot> {
        self.flow_index.find(hash, |slot| self[slot].key == *key)
    }

    /// The flow that must be evicted before `flow` can be added, if any must.
    #[inline]
    pub fn victim(&self, flow: &Flow, from: EvictFrom) -> Result<Option<Slot>, DropReason> {
        let payer = self.shares.payer(flow, from)?;
        let victim = payer.and_then(|account| self.lists.first(EVICTABLE + account));
        // Under a flood, the next victim is needed one packet later.
        if let Some(next) = victim.and_then(|victim| self.lists.after(victim)) {
            self.prefetch(next);
        }
        Ok(victim)
    }

    /// Moves an evictable flow to the end of its queue.
    pub fn defer_eviction(&mut self, slot: Slot) {
        self.lists.remove(slot);
        self.lists
            .append(EVICTABLE + self.shares.account(&self[slot]), slot);
    }

    /// See [`Shares::may_pin`].
    #[inline(always)]
    pub fn may_pin(&self, flow: &Flow, is_side_shared: impl FnOnce() -> bool) -> bool {
        self.is_far_from_limits(flow.side()) || self.shares.may_pin(flow, is_side_shared)
    }

    /// True only if any flow from `side` can be added and pinned without evicting another.
    #[inline(always)]
    pub fn is_far_from_limits(&self, side: Side) -> bool {
        self.shares.is_far_from_limits(side, self.len())
    }

    /// True only if `flow` can be added without evicting another.
    #[inline(always)]
    pub fn has_free_slot(&self, flow: &Flow) -> bool {
        self.shares.least_room(flow.side(), self.len()) > 0
    }

    /// Adds a flow whose key is new. The table must not be full. The flow is made once its slot is
    /// known: one that was built field by field and then copied would stall the processor.
    #[inline(always)]
    pub fn insert(&mut self, flow: impl FnOnce() -> Flow, hash: Hash) -> Slot {
        // The slot freed last is the likeliest to be in the cache.
        let freed = self.last_freed().inspect(|slot| self.lists.remove(*slot));
        let slot = freed.unwrap_or(self.high_water);
        self.high_water = self.high_water.max(slot + 1);
        self.flow_index.insert(hash, slot);
        self.prefetch(self.last_freed().unwrap_or(self.high_water));
        let entry = &mut self[slot];
        *entry = flow();
        self.charge(slot);
        slot
    }

    #[inline]
    fn last_freed(&self) -> Option<Slot> {
        (self.lists.last(FREED_LOW)).or_else(|| self.lists.last(FREED_HIGH))
    }

    pub fn remove(&mut self, slot: Slot) {
        self.mark_changed(slot);
        self.refund(slot);
        self.release_meter(slot);
        self.stop_inspecting(slot, 0);
        self.flow_index
            .remove(self.hasher.hash(&self[slot].key), slot);
        self[slot].key = Key::default();
        let is_low = self.flow_index.is_low(slot);
        self.lists
            .append(if is_low { FREED_LOW } else { FREED_HIGH }, slot);
    }

    #[inline]
    pub fn mark_changed(&mut self, slot: Slot) {
        let side = self[slot].key.side(self[slot].opener);
        let last = self.changed.len() - 1;
        self.changed[usize::from(side.0).min(last)].insert(slot);
    }

    /// Changes a flow's opener, tokens, account, phase or `ended`. Writing those any other way would
    /// corrupt the shares.
    pub fn modify(&mut self, slot: Slot, change: impl FnOnce(&mut Flow)) {
        self.refund(slot);
        change(&mut self[slot]);
        if self[slot].ended.is_some() || self[slot].phase.is_finished() {
            self.release_meter(slot);
        }
        self.charge(slot);
    }

    pub fn set_phase(&mut self, slot: Slot, phase: Phase) {
        if self[slot].phase != phase {
            self.modify(slot, |flow| flow.phase = phase);
            if let Some(stream) = self[slot].stream() {
                self.streams.set_phase(stream, phase);
            }
        }
    }

    #[inline(always)]
    fn charge(&mut self, slot: Slot) {
        let flow = &self.flows[slot as usize];
        let (side, list) = (
            self.shares.side(flow),
            EVICTABLE + self.shares.account(flow),
        );
        let (is_cut, is_evictable) = (flow.ended.is_some(), flow.is_evictable());
        self.shares.add(flow, 1);
        self.changed[side].insert(slot);
        if is_cut {
            self.lists.prepend(list, slot);
        } else if is_evictable {
            self.lists.append(list, slot);
        }
    }

    fn refund(&mut self, slot: Slot) {
        let flow = &self.flows[slot as usize];
        self.shares.add(flow, -1);
        if flow.is_evictable() {
            self.lists.remove(slot);
        }
    }
}

/// The meters outlive a table, since the daemon builds new workers when it binds its ports again.
impl Drop for Table {
    fn drop(&mut self) {
        (0..self.high_water).for_each(|slot| self.release_meter(slot));
    }
}

impl Index<Slot> for Table {
    type Output = Flow;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Flow {
        &self.flows[slot as usize]
    }
}

impl IndexMut<Slot> for Table {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Flow {
        &mut self.flows[slot as usize]
    }
}
