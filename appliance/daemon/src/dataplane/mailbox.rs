//! A worker's end of the flow-table rings. Each call does a bounded amount of work, and never waits
//! or allocates.

use std::sync::Arc;

use picket_engine::{DropReason, Frame, Record, Sink, Time, Worker};
use picket_policy::Snapshot;
use picket_xdp::Doorbell;
use rtrb::{Consumer, Producer};

use super::changes::ChangeReporter;
use crate::shared::{EditResult, FlowEdit, FlowReply, FlowRequest};

const REQUESTS_PER_ROUND: usize = 32;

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
        has_requests | self.reporter.poll(engine, now)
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
        self.reporter.close(engine, now);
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
            Self::ApplyBlocks => done_if(engine.apply_blocks(flow, snapshot, now, sink)),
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
