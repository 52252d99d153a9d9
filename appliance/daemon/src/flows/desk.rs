//! A worker's end of the rings. Each call does a bounded step, and none waits or allocates.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use picket_engine::{DropReason, Frame, Record, Sink, Time, Worker};
use picket_policy::Snapshot;
use picket_xdp::Doorbell;
use rtrb::{Consumer, Producer};

use super::{CHANGES, Census, Change, Edit, Effect, Order, Reply};

const ORDERS_PER_ROUND: usize = 32;

/// The pause between passes over the changed slots. A flow that changes several times in it, as a
/// short connection does, is reported once.
const PAUSE_MS: u64 = 100;

pub struct Desk {
    orders: Consumer<Order>,
    replies: Producer<Reply>,
    caller: Arc<Doorbell>,
    reporter: Reporter,
}

impl Desk {
    pub(super) fn new(
        orders: Consumer<Order>,
        replies: Producer<Reply>,
        caller: Arc<Doorbell>,
        reporter: Reporter,
    ) -> Self {
        Self {
            orders,
            replies,
            caller,
            reporter,
        }
    }

    /// Carries out some orders and reports some changes. True if there may be more to do.
    #[inline]
    pub fn attend<F: Frame>(
        &mut self,
        engine: &mut Worker<F>,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let has_orders = !self.orders.is_empty();
        if has_orders {
            self.obey(engine, snapshot, now, sink);
        }
        has_orders | (now >= self.reporter.due && self.reporter.step(engine, now))
    }

    #[cold]
    fn obey<F: Frame>(
        &mut self,
        engine: &mut Worker<F>,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) {
        for _ in 0..ORDERS_PER_ROUND {
            let Ok(order) = self.orders.pop() else { break };
            let replies = &mut self.replies;
            let reply = match order {
                Order::Scan(from) => Reply::Scanned(engine.scan(from, now, |flow| {
                    replies.slots() > 1 && replies.push(Reply::Flow(*flow)).is_ok()
                })),
                Order::Edit(edit, flow) => {
                    Reply::Edited(edit.apply(&flow, engine, snapshot, now, sink))
                }
            };
            // A caller leaves room for the last reply to each of its orders.
            let _ = replies.push(reply);
        }
        self.caller.ring();
    }

    /// Reports every flow as it stands at the end. Frames have stopped, so this may wait.
    pub fn close<F: Frame>(self, engine: &mut Worker<F>, now: Time) {
        let mut reporter = self.reporter;
        engine.mark_all_changed();
        (reporter.next, reporter.due) = (None, now);
        while reporter.due == now && !reporter.changes.is_abandoned() {
            if !reporter.step(engine, now) && reporter.due == now {
                thread::sleep(Duration::from_micros(200));
            }
        }
        drop(reporter.changes);
        reporter.saver.ring();
    }
}

impl Edit {
    fn apply<F: Frame>(
        self,
        flow: &Record,
        engine: &mut Worker<F>,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> Effect {
        let done_if = |done| if done { Effect::Done } else { Effect::Nothing };
        match self {
            Self::Kill => done_if(engine.kill(flow, now, sink)),
            Self::Forget => done_if(engine.forget(flow)),
            Self::Advance if engine.is_behind(flow, now) != Some(true) => Effect::Nothing,
            Self::Merge if engine.is_behind(flow, now) == Some(false) => Effect::Nothing,
            _ => match engine.import(flow, snapshot, now, sink) {
                Ok(ending) if ending != flow.ended() => Effect::Denied(snapshot.generation()),
                Ok(_) => Effect::Done,
                Err(DropReason::NoFlow) => Effect::Nothing,
                Err(_) => Effect::NoRoom,
            },
        }
    }
}

pub(super) struct Reporter {
    changes: Producer<Change>,
    saver: Arc<Doorbell>,
    census: Arc<Census>,
    /// The census that this pass answers, and the last that one did.
    answering: u64,
    answered: u64,
    /// The slot to go on from, during a pass.
    next: Option<u32>,
    due: Time,
}

impl Reporter {
    pub(super) fn new(
        changes: Producer<Change>,
        saver: Arc<Doorbell>,
        census: Arc<Census>,
    ) -> Self {
        Self {
            changes,
            saver,
            census,
            answering: 0,
            answered: 0,
            next: None,
            due: Time::default(),
        }
    }

    /// True if the pass can go on at once. When the ring is full the marks wait in the table.
    #[inline(never)]
    fn step<F: Frame>(&mut self, engine: &mut Worker<F>, now: Time) -> bool {
        // One place is kept for the end of a census.
        let mut room = self.changes.slots().saturating_sub(1);
        if room == 0 {
            return false;
        }
        let from = self.next.unwrap_or_else(|| {
            self.answering = self.census.latest();
            if self.answering != self.answered {
                engine.mark_all_changed();
            }
            0
        });
        self.next = engine.changes(from, now, |slot, flow| {
            let has_room = room > 0;
            room -= usize::from(has_room);
            has_room
                && (self
                    .changes
                    .push(Change::Slot(slot, flow.map(Record::encode))))
                .is_ok()
        });
        if self.next.is_none() {
            self.due = Time(now.0 + PAUSE_MS);
            if self.answered != self.answering {
                self.answered = self.answering;
                let _ = self.changes.push(Change::Counted(self.answered));
            }
        }
        let waiting = CHANGES - self.changes.slots();
        if waiting >= CHANGES / 2 || waiting > 0 && self.next.is_none() {
            self.saver.ring();
        }
        self.next.is_some()
    }
}
