//! One worker's flows, in memory that is fixed at the start: 153 bytes for each.
//!
//! Every flow is charged to the cluster that opened it. When that cluster has used its quota, or
//! the table is full, the oldest unanswered or finished flow makes room. If there is none the new
//! flow is refused: an established flow is never evicted.

mod flow_index;
mod lists;
mod slot_set;

use std::ops::{Index, IndexMut};

use flow_index::FlowIndex;
use lists::Lists;
use slot_set::SlotSet;

use super::flow::{Account, Flow};
use super::hash::{Hash, Hasher};
use super::index::Slot;
use super::phase::Phase;
use crate::wire::Key;
use crate::{DropReason, memory};

#[derive(Clone, Copy, Default)]
struct Usage {
    flows: u32,
    evictable: u32,
}

/// The lists of slots that have been used and freed. The lists before them hold each account's
/// evictable flows, oldest first.
const FREED_LOW: usize = Account::COUNT;
const FREED_HIGH: usize = FREED_LOW + 1;

pub struct Table {
    hasher: Hasher,
    flow_index: FlowIndex,
    flows: Box<[Flow]>,
    lists: Lists,
    /// Slots whose flow was opened, changed phase, was cut or was removed since it was last
    /// reported. There is a set for each opening side, so that one's churn does not delay another's.
    pub changed: Box<[SlotSet]>,
    usage: [Usage; Account::COUNT],
    /// One more than the highest account ever charged.
    accounts: usize,
    quota: u32,
    /// Slots from here on have never been used.
    high_water: Slot,
}

impl Table {
    pub fn new(capacity: usize, quota: usize, sides: usize, hasher: Hasher) -> Self {
        let vacant = Flow::vacant();
        Self {
            hasher,
            flow_index: FlowIndex::new(capacity),
            flows: memory::table(capacity, |_| vacant),
            lists: Lists::new(capacity, FREED_HIGH + 1),
            changed: (0..sides).map(|_| SlotSet::new(capacity)).collect(),
            usage: [Usage::default(); Account::COUNT],
            accounts: 0,
            quota: quota as u32,
            high_water: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.flow_index.len()
    }

    /// All flows are in the slots below this.
    pub fn high_water(&self) -> Slot {
        self.high_water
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

    /// The flow that must go before `account` can open another, if any must.
    pub fn victim(&self, account: Account) -> Result<Option<Slot>, DropReason> {
        let (payer, refusal) = if self.usage[account.index()].flows >= self.quota {
            (account.index(), DropReason::Quota)
        } else if self.len() == self.flows.len() {
            let heaviest = (0..self.accounts).max_by_key(|at| self.usage[*at].evictable);
            (heaviest.unwrap_or(0), DropReason::TableFull)
        } else {
            return Ok(None);
        };
        let victim = self.lists.first(payer).ok_or(refusal)?;
        // Under a flood, the next victim is needed one packet later.
        self.lists
            .after(victim)
            .inspect(|next| self.prefetch(*next));
        Ok(Some(victim))
    }

    /// Adds a flow whose key is new. The table must not be full.
    #[inline]
    pub fn insert(&mut self, flow: Flow, hash: Hash) -> Slot {
        // The slot freed last is the likeliest to be in the cache.
        let freed = self.last_freed().inspect(|slot| self.lists.remove(*slot));
        let slot = freed.unwrap_or(self.high_water);
        self.high_water = self.high_water.max(slot + 1);
        self[slot] = flow;
        self.flow_index.insert(hash, slot);
        self.prefetch(self.last_freed().unwrap_or(self.high_water));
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

    /// Changes a flow's account or phase. Writing them any other way would corrupt the accounting.
    pub fn modify(&mut self, slot: Slot, change: impl FnOnce(&mut Flow)) {
        self.refund(slot);
        change(&mut self[slot]);
        self.charge(slot);
    }

    pub fn set_phase(&mut self, slot: Slot, phase: Phase) {
        if self[slot].phase != phase {
            self.modify(slot, |flow| flow.phase = phase);
        }
    }

    #[inline]
    fn charge(&mut self, slot: Slot) {
        let account = self[slot].account.index();
        self.accounts = self.accounts.max(account + 1);
        self.mark_changed(slot);
        self.usage[account].flows += 1;
        if self[slot].phase.is_evictable() {
            self.usage[account].evictable += 1;
            self.lists.append(account, slot);
        }
    }

    fn refund(&mut self, slot: Slot) {
        let account = self[slot].account.index();
        self.usage[account].flows -= 1;
        if self[slot].phase.is_evictable() {
            self.usage[account].evictable -= 1;
            self.lists.remove(slot);
        }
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
