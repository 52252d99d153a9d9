//! Exports flows as [`Record`]s, and imports them.

use arrayvec::ArrayVec;

use super::state::{Context, Tracker};
use super::sweep::REFRESH_SECONDS;
use crate::conntrack::flow::Account;
use crate::conntrack::index::Slot;
use crate::{DropReason, FlowView, Record, Sink};

/// How many slots one call reads, and how many it searches for changes. Both keep a call to a few
/// microseconds.
const STEP: Slot = 256;
const CHANGE_SPAN: Slot = 1 << 18;

/// How many saved flows have their buckets prefetched together.
const RESTORED_TOGETHER: usize = 16;

impl Tracker {
    fn record(&self, slot: Slot, now: u32) -> Option<Record> {
        let flow = &self.table[slot];
        (!flow.key.is_vacant() && !self.is_expired(flow, now)).then(|| Record::of(flow, now))
    }

    pub fn scan(
        &self,
        from: Slot,
        now: u32,
        mut visit: impl FnMut(&Record) -> bool,
    ) -> Option<Slot> {
        let end = self.table.high_water().min(from.saturating_add(STEP));
        let refused = (from..end).find(|slot| {
            self.record(*slot, now)
                .is_some_and(|record| !visit(&record))
        });
        refused.or((end < self.table.high_water()).then_some(end))
    }

    pub fn changes(
        &mut self,
        side: usize,
        mut from: Slot,
        now: u32,
        mut take: impl FnMut(Slot, Option<&Record>) -> bool,
    ) -> Option<Slot> {
        let high_water = self.table.high_water();
        let end = high_water.min(from.saturating_add(CHANGE_SPAN));
        for _ in 0..STEP {
            let Some(slot) = self.table.changed[side].first(from, end) else {
                return (end < high_water).then_some(end);
            };
            if !take(slot, self.record(slot, now).as_ref()) {
                return Some(slot);
            }
            self.table.changed[side].remove(slot);
            self.table.reported_packets[slot as usize] = self.table[slot].packets;
            from = slot + 1;
        }
        Some(from)
    }

    pub fn mark_active_changed(&mut self) {
        for slot in 0..self.table.high_water() {
            let packets = self.table[slot].packets;
            if packets != self.table.reported_packets[slot as usize] || packets == u32::MAX {
                self.table.mark_changed(slot);
            }
        }
    }

    #[inline]
    fn slot_of(&self, record: &Record) -> Option<Slot> {
        self.table
            .find(record.key(), self.table.hash_and_prefetch(record.key()))
    }

    pub fn import<F>(
        &mut self,
        record: &Record,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Result<Option<DropReason>, DropReason> {
        let slot = self.insert_record(record, cx, sink)?;
        self.reevaluate(slot, cx, sink);
        Ok(self.table[slot].ended)
    }

    /// Adds saved flows, and returns how many found no room. Each is judged at its first packet, or
    /// by a sweep that starts at once.
    pub fn restore<'r, F>(
        &mut self,
        records: impl Iterator<Item = &'r Record>,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> usize {
        let (mut records, mut lost, mut expired) = (records.peekable(), 0, Vec::new());
        while records.peek().is_some() {
            let batch: ArrayVec<_, RESTORED_TOGETHER> =
                records.by_ref().take(RESTORED_TOGETHER).collect();
            for record in &batch {
                let hash = self.table.hash_and_prefetch(record.key());
                self.table.prefetch_for_insert(hash);
            }
            for record in batch {
                // A crash can leave two connections on the same ports, of which the later must win.
                let is_later = |ours: Record| ours.age() < record.age();
                let ours = self
                    .slot_of(record)
                    .and_then(|slot| self.record(slot, cx.seconds));
                if ours.is_some_and(is_later) {
                    continue;
                }
                match self.insert_record(record, cx, sink) {
                    // A border rule's limit must count its flows before it admits another.
                    Ok(slot) if cx.snapshot.has_limits_or_audits() => {
                        self.reevaluate(slot, cx, sink);
                    }
                    Ok(_) => {}
                    Err(DropReason::NoFlow) => expired.push(record),
                    Err(_) => lost += 1,
                }
            }
        }
        // The later connection wins even if it has expired, and so is not in the table.
        for record in expired {
            if let Some(slot) = self.slot_of(record)
                && (self.record(slot, cx.seconds)).is_some_and(|ours| ours.age() > record.age())
            {
                self.table.remove(slot);
            }
        }
        self.sweep_now(cx);
        lost
    }

    /// Adds or replaces a flow, which must be judged before it carries a packet.
    fn insert_record<F>(
        &mut self,
        record: &Record,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> Result<Slot, DropReason> {
        let mut flow = record.resume(cx.seconds);
        // Records are refreshed only periodically, so the flow may have had packets since this one
        // was made.
        flow.last_seen = cx
            .seconds
            .min(flow.last_seen.saturating_add(REFRESH_SECONDS));
        if let Some(slot) = self.slot_of(record) {
            self.table.remove(slot);
        }
        if self.is_expired(&flow, cx.seconds) {
            return Err(DropReason::NoFlow);
        }
        let key = &flow.key;
        let opener = cx
            .snapshot
            .locate(key.address(flow.opener), key.side(flow.opener));
        flow.account = Account::of(opener.cluster());
        let slot = self.insert(&flow, self.table.hash_and_prefetch(key), cx.seconds, sink)?;
        self.table.set_opened_in(slot, cx.snapshot.generation());
        sink.flow_imported(FlowView::new(slot, &self.table[slot]));
        Ok(slot)
    }

    pub fn is_behind(&self, record: &Record, now: u32) -> Option<bool> {
        let ours = self.slot_of(record).and_then(|slot| self.record(slot, now));
        ours.map(|ours| record.is_ahead_of(&ours))
    }

    pub fn forget(&mut self, record: &Record, now: u32) -> bool {
        let Some(slot) = self.slot_of(record) else {
            return false;
        };
        // The box that this is a standby for may have evicted it.
        self.leave_tombstone(slot, now);
        self.table.remove(slot);
        true
    }

    pub fn apply_blocks<F>(
        &mut self,
        record: &Record,
        cx: Context<'_>,
        sink: &mut impl Sink<F>,
    ) -> bool {
        self.slot_of(record)
            .is_some_and(|slot| match self.table[slot].ended {
                Some(reason) => reason == DropReason::Blocked,
                None => self.cut_if_blocked(slot, cx, sink),
            })
    }

    pub fn kill<F>(&mut self, record: &Record, now: u32, sink: &mut impl Sink<F>) -> bool {
        let live = self
            .slot_of(record)
            .filter(|slot| self.table[*slot].ended.is_none());
        live.map(|slot| self.cut(slot, DropReason::Killed, now, sink))
            .is_some()
    }
}
