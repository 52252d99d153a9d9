//! Sends requests to the workers and waits for their replies.
//!
//! A caller locks a worker's channel for one step only, and does nothing else meanwhile, so a slow
//! caller delays no other.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use picket_engine::{Record, Steering};
use picket_xdp::{Doorbell, Sleeper};
use rtrb::{Consumer, Producer};

use crate::lock::lock;
use crate::shared::{EditResult, FlowEdit, FlowReply, FlowRequest, REQUESTS};

#[derive(Debug, thiserror::Error)]
#[error("the workers have stopped")]
pub struct WorkersStopped;

pub(super) struct WorkerChannel<'a> {
    requests: Producer<FlowRequest>,
    replies: Consumer<FlowReply>,
    worker: &'a Doorbell,
    caller: Arc<Doorbell>,
}

impl<'a> WorkerChannel<'a> {
    pub(super) fn new(
        requests: Producer<FlowRequest>,
        replies: Consumer<FlowReply>,
        worker: &'a Doorbell,
        caller: Arc<Doorbell>,
    ) -> Self {
        Self {
            requests,
            replies,
            worker,
            caller,
        }
    }

    /// Sends one scan or up to [`REQUESTS`] edits, and returns all the replies.
    fn call(
        &mut self,
        requests: impl Iterator<Item = FlowRequest>,
    ) -> Result<Vec<FlowReply>, WorkersStopped> {
        let mut outstanding = 0;
        for request in requests {
            self.requests.push(request).map_err(|_| WorkersStopped)?;
            outstanding += 1;
        }
        self.worker.ring();
        let (mut sleeper, mut replies) = (Sleeper::new(&self.caller, []), Vec::new());
        while outstanding > 0 {
            match self.replies.pop() {
                Ok(reply) => {
                    outstanding -= usize::from(!matches!(reply, FlowReply::Flow(_)));
                    replies.push(reply);
                }
                Err(_) if self.replies.is_abandoned() => return Err(WorkersStopped),
                Err(_) => sleeper.sleep(Duration::from_millis(20)),
            }
        }
        Ok(replies)
    }
}

/// The position of a scan.
#[derive(Default)]
pub struct Cursor {
    worker: usize,
    slot: u32,
}

pub struct FlowTables<'a> {
    channels: Vec<Mutex<WorkerChannel<'a>>>,
    steering: Steering,
}

impl<'a> FlowTables<'a> {
    pub(super) fn new(channels: Vec<WorkerChannel<'a>>, steering: Steering) -> Self {
        Self {
            channels: channels.into_iter().map(Mutex::new).collect(),
            steering,
        }
    }

    fn call(
        &self,
        worker: usize,
        requests: impl Iterator<Item = FlowRequest>,
    ) -> Result<Vec<FlowReply>, WorkersStopped> {
        lock(&self.channels[worker]).call(requests)
    }

    /// Visits every flow that exists throughout the scan. Others may or may not be visited.
    pub fn scan<E: From<WorkersStopped>>(
        &self,
        mut visit: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut cursor = Cursor::default();
        while self.scan_step(&mut cursor, &mut visit)? {}
        Ok(())
    }

    /// Scans the next few hundred slots. False once the scan is complete.
    pub fn scan_step<E: From<WorkersStopped>>(
        &self,
        cursor: &mut Cursor,
        mut visit: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<bool, E> {
        if cursor.worker == self.channels.len() {
            return Ok(false);
        }
        for reply in self.call(cursor.worker, [FlowRequest::Scan(cursor.slot)].into_iter())? {
            match reply {
                FlowReply::Flow(flow) => visit(&flow)?,
                FlowReply::Scanned(Some(slot)) => cursor.slot = slot,
                FlowReply::Scanned(None) => (cursor.worker, cursor.slot) = (cursor.worker + 1, 0),
                FlowReply::Edited(_) => {}
            }
        }
        Ok(true)
    }

    /// Sends each edit to the worker that owns its flow, and passes the result to `note`. The edits
    /// of one flow are applied in order.
    pub fn edit(
        &self,
        edits: impl IntoIterator<Item = (FlowEdit, Record)>,
        mut note: impl FnMut(FlowEdit, &Record, EditResult),
    ) -> Result<(), WorkersStopped> {
        let mut shards = vec![Vec::new(); self.channels.len()];
        for (edit, flow) in edits {
            shards[self.steering.owner_of(&flow)].push((edit, flow));
        }
        for (worker, shard) in shards.iter().enumerate() {
            for batch in shard.chunks(REQUESTS) {
                let requests = batch
                    .iter()
                    .map(|&(edit, flow)| FlowRequest::Edit(edit, flow));
                for ((edit, flow), reply) in batch.iter().zip(self.call(worker, requests)?) {
                    if let FlowReply::Edited(result) = reply {
                        note(*edit, flow, result);
                    }
                }
            }
        }
        Ok(())
    }
}
