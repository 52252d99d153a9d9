//! Applies the other box's batches to this box's flow tables.
//!
//! A standby mirrors the active box: its flows are replaced, and any that the copy lacks are
//! removed. In every other case the flows are merged. A merge removes nothing, and never returns a
//! connection to an earlier state. This box's own policy judges the flows in both cases.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use picket_control::{Batch, Stage, Update};
use picket_engine::{DropReason, KeyBytes, Record};
use picket_policy::Snapshot;

use crate::flows::{Cursor, FlowTables, SideMap, WorkersStopped};
use crate::shared::{EditResult, FlowEdit, Pair, Replica};

/// The least time between two reviews of the denied flows.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// How long one batch may spend looking for old flows. The other box's changes wait meanwhile.
const SCAN_SLICE: Duration = Duration::from_millis(200);
/// If a flow does not fit, the copy starts over after this long, in case there is room by then.
const NO_ROOM_RETRY: Duration = Duration::from_secs(30);
/// How far behind a standby may be while it counts as in step.
const LAG: Duration = Duration::from_secs(5);

/// A flow that the other box allows and this one denies, most likely because its policy is behind.
struct Denied {
    flow: Record,
    received: Instant,
    generation: u32,
}

/// Why the copy must start over.
#[derive(Debug, thiserror::Error)]
pub enum ReceiveError {
    #[error("not a batch of flows")]
    Garbled,
    #[error("some did not fit in the flow table")]
    NoRoom,
    #[error(transparent)]
    Stopped(#[from] WorkersStopped),
}

pub struct FlowReceiver<'a, 't> {
    pair: &'a Pair,
    number: u64,
    tables: &'a FlowTables<'t>,
    side_map: SideMap,
    is_mirror: bool,
    /// When the two boxes last had the same flows, before this began.
    in_step_at: Option<Instant>,
    /// Hashes of the keys received. `None` once all other flows have been removed.
    seen: Option<HashSet<u64>>,
    cursor: Cursor,
    hasher: RandomState,
    /// An idle flow is not sent again, so these are kept for when the policy catches up.
    denied: HashMap<KeyBytes, Denied>,
    reviewed: Instant,
    /// When a flow last failed to fit.
    last_no_room: Option<Instant>,
}

impl<'a, 't> FlowReceiver<'a, 't> {
    pub fn begin(
        pair: &'a Pair,
        tables: &'a FlowTables<'t>,
        side_map: SideMap,
        is_mirror: bool,
    ) -> Self {
        let (number, in_step_at) = pair.begin_copy();
        Self {
            pair,
            number,
            tables,
            side_map,
            is_mirror,
            in_step_at,
            seen: Some(HashSet::new()),
            cursor: Cursor::default(),
            hasher: RandomState::new(),
            denied: HashMap::new(),
            reviewed: Instant::now(),
            last_no_room: None,
        }
    }

    pub fn apply(&mut self, batch: &Batch, snapshot: &Snapshot) -> Result<(), ReceiveError> {
        self.is_mirror &= !self.pair.is_active();
        let updates = batch.updates().ok_or(ReceiveError::Garbled)?;
        self.pair.received.fetch_add(updates.len() as u64, Relaxed);
        let since_in_step = self.in_step_at.map(|at| at.elapsed());
        let edits = updates.into_iter().filter_map(|update| {
            let (edit, flow) = match (update, self.is_mirror) {
                (Update::Flow(flow), true) => (FlowEdit::Replace, flow),
                (Update::Flow(flow), false) => (merge_edit(&flow, since_in_step)?, flow),
                (Update::Removed(flow), true) => (FlowEdit::Forget, flow),
                (Update::Removed(_), false) => return None,
            };
            Some((edit, self.side_map.of(flow, snapshot)?))
        });
        self.edit(edits.collect())?;
        if self.is_mirror {
            if batch.stage() != Stage::Copying {
                self.remove_unseen()?;
            }
            self.review_denied(snapshot)?;
        }
        if self.is_mirror
            && self
                .last_no_room
                .is_some_and(|at| at.elapsed() > NO_ROOM_RETRY)
        {
            return Err(ReceiveError::NoRoom);
        }
        self.report(match batch.stage() {
            _ if self.last_no_room.is_some() => Replica::NoRoom,
            Stage::Following if self.is_mirror && self.seen.is_none() => Replica::InStep,
            _ => Replica::Behind,
        });
        Ok(())
    }

    fn edit(&mut self, edits: Vec<(FlowEdit, Record)>) -> Result<(), WorkersStopped> {
        let received = Instant::now();
        self.tables.edit(edits, |edit, flow, result| {
            let key = flow.key_bytes();
            if let (Some(seen), FlowEdit::Replace) = (&mut self.seen, edit) {
                seen.insert(self.hasher.hash_one(key));
            }
            if !self.denied.is_empty() {
                self.denied.remove(&key);
            }
            match result {
                EditResult::Denied(generation) if self.is_mirror => {
                    let denied = Denied {
                        flow: *flow,
                        received,
                        generation,
                    };
                    self.denied.insert(key, denied);
                }
                EditResult::NoRoom => {
                    self.pair.unplaced.fetch_add(1, Relaxed);
                    self.last_no_room = Some(received);
                }
                _ => {}
            }
        })
    }

    /// Removes some of the flows that ended while this box was not listening.
    fn remove_unseen(&mut self) -> Result<(), WorkersStopped> {
        let (began, mut unseen) = (Instant::now(), Vec::new());
        while let Some(seen) = self.seen.as_ref().filter(|_| began.elapsed() < SCAN_SLICE) {
            let record = |flow: &Record| {
                if !seen.contains(&self.hasher.hash_one(flow.key_bytes())) {
                    unseen.push((FlowEdit::Forget, *flow));
                }
                Ok::<_, WorkersStopped>(())
            };
            if !self.tables.scan_step(&mut self.cursor, record)? {
                self.seen = None;
            }
        }
        match self.pair.is_active() {
            // It took over during the scan, and may have opened some of those itself.
            true => Ok(()),
            false => self.edit(unseen),
        }
    }

    fn review_denied(&mut self, snapshot: &Snapshot) -> Result<(), WorkersStopped> {
        if self.reviewed.elapsed() < REVIEW_INTERVAL {
            return Ok(());
        }
        let mut allowed = Vec::new();
        for denied in self.denied.values_mut() {
            let is_new = denied.generation != snapshot.generation();
            denied.generation = snapshot.generation();
            if is_new && denied.flow.reevaluate(snapshot).verdict.forwards() {
                allowed.push((
                    FlowEdit::Replace,
                    denied.flow.aged(denied.received.elapsed()),
                ));
            }
        }
        self.reviewed = Instant::now();
        self.edit(allowed)
    }

    fn report(&self, copy: Replica) {
        self.pair.report_copy(self.number, copy);
    }
}

/// How to merge `flow`. `since_in_step` is the time since the boxes last had the same flows.
fn merge_edit(flow: &Record, since_in_step: Option<Duration>) -> Option<FlowEdit> {
    // The other box's policy ended it, and that policy may have been out of date.
    if matches!(
        flow.ended(),
        Some(DropReason::Revoked | DropReason::OwnerChanged)
    ) {
        return None;
    }
    // A flow from before that time was here too. If it is missing now, it ended here, unless its
    // packets went through the other box.
    let is_new = since_in_step.is_none_or(|since| {
        flow.age() <= since + LAG || flow.idle() + Record::MAX_IDLE_ERROR + LAG < since
    });
    Some(if is_new {
        FlowEdit::Merge
    } else {
        FlowEdit::Advance
    })
}

impl Drop for FlowReceiver<'_, '_> {
    fn drop(&mut self) {
        self.report(Replica::Behind);
    }
}
