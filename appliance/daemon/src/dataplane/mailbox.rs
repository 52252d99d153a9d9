//! A worker's end of the flow-table rings. Each call does a bounded amount of work, and never waits
//! or allocates.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use picket_engine::{DropReason, Frame, Record, Sink, Time, Worker};
use picket_policy::Snapshot;
use picket_xdp::Doorbell;
use rtrb::{Consumer, Producer};

use crate::shared::{CHANGES, EditResult, FlowChange, FlowEdit, FlowReply, FlowRequest, Resync};

const REQUESTS_PER_ROUND: usize = 32;

/// The pause between passes over the changed slots. A flow that changes several times in it, as a
/// short connection does, is reported once.
const PAUSE_MS: u64 = 100;

pub struct FlowMailbox {
    requests: Consumer<FlowRequest>,
    replies: Producer<FlowReply>,
    caller: Arc<Doorbell>,
    reporter: ChangeReporter,
}

impl FlowMailbox {
    pub fn new(
        requests: Consumer<FlowRequest>,
        replies: Producer<FlowReply>,
        caller: Arc<Doorbell>,
        reporter: ChangeReporter,
    ) -> Self {
        Self {
            requests,
            replies,
            caller,
            reporter,
        }
    }

    /// Handles some requests and reports some changes. True if there may be more to do.
    #[inline]
    pub fn poll<F: Frame>(
        &mut self,
        engine: &mut Worker<F>,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> bool {
        let has_requests = !self.requests.is_empty();
        if has_requests {
            self.handle_requests(engine, snapshot, now, sink);
        }
        has_requests | (now >= self.reporter.due && self.reporter.step(engine, now))
    }

    #[cold]
    fn handle_requests<F: Frame>(
        &mut self,
        engine: &mut Worker<F>,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) {
        for _ in 0..REQUESTS_PER_ROUND {
            let Ok(request) = self.requests.pop() else {
                break;
            };
            let replies = &mut self.replies;
            let reply = match request {
                FlowRequest::Scan(from) => FlowReply::Scanned(engine.scan(from, now, |flow| {
                    replies.slots() > 1 && replies.push(FlowReply::Flow(*flow)).is_ok()
                })),
                FlowRequest::Edit(edit, flow) => {
                    FlowReply::Edited(edit.apply(&flow, engine, snapshot, now, sink))
                }
            };
            // The caller has left room for the final reply to each of its requests.
            let _ = replies.push(reply);
        }
        self.caller.ring();
    }

    /// Reports the final state of every flow. Forwarding has stopped, so this may wait.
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

impl FlowEdit {
    fn apply<F: Frame>(
        self,
        flow: &Record,
        engine: &mut Worker<F>,
        snapshot: &Snapshot,
        now: Time,
        sink: &mut impl Sink<F>,
    ) -> EditResult {
        let done_if = |done| {
            if done {
                EditResult::Done
            } else {
                EditResult::Nothing
            }
        };
        match self {
            Self::Kill => done_if(engine.kill(flow, now, sink)),
            Self::Forget => done_if(engine.forget(flow)),
            Self::Advance if engine.is_behind(flow, now) != Some(true) => EditResult::Nothing,
            Self::Merge if engine.is_behind(flow, now) == Some(false) => EditResult::Nothing,
            _ => match engine.import(flow, snapshot, now, sink) {
                Ok(ending) if ending != flow.ended() => EditResult::Denied(snapshot.generation()),
                Ok(_) => EditResult::Done,
                Err(DropReason::NoFlow) => EditResult::Nothing,
                Err(_) => EditResult::NoRoom,
            },
        }
    }
}

pub struct ChangeReporter {
    changes: Producer<FlowChange>,
    saver: Arc<Doorbell>,
    resync: Arc<Resync>,
    /// The resync that this pass serves, and the last one completed.
    serving: u64,
    served: u64,
    /// The slot to continue from, during a pass.
    next: Option<u32>,
    due: Time,
}

impl ChangeReporter {
    pub fn new(changes: Producer<FlowChange>, saver: Arc<Doorbell>, resync: Arc<Resync>) -> Self {
        Self {
            changes,
            saver,
            resync,
            serving: 0,
            served: 0,
            next: None,
            due: Time::default(),
        }
    }

    /// True if the pass can continue at once. While the ring is full, changed slots stay marked.
    #[inline(never)]
    fn step<F: Frame>(&mut self, engine: &mut Worker<F>, now: Time) -> bool {
        // One slot is reserved for `ResyncDone`.
        let mut room = self.changes.slots().saturating_sub(1);
        if room == 0 {
            return false;
        }
        let from = self.next.unwrap_or_else(|| {
            self.serving = self.resync.latest();
            if self.serving != self.served {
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
                    .push(FlowChange::Slot(slot, flow.map(Record::encode))))
                .is_ok()
        });
        if self.next.is_none() {
            self.due = Time(now.0 + PAUSE_MS);
            if self.served != self.serving {
                self.served = self.serving;
                let _ = self.changes.push(FlowChange::ResyncDone(self.served));
            }
        }
        let waiting = CHANGES - self.changes.slots();
        if waiting >= CHANGES / 2 || waiting > 0 && self.next.is_none() {
            self.saver.ring();
        }
        self.next.is_some()
    }
}
