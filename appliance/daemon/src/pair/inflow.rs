//! The other box's batches, going into this one's tables.
//!
//! A standby mirrors the active box: its flows are replaced, and any that the copy lacks are
//! removed. Otherwise flows are only merged, which removes nothing and moves each one forward or not
//! at all. Either way this box's own policy judges them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use picket_engine::{DropReason, KeyBytes, Record};
use picket_policy::Snapshot;

use super::batch::Update;
use super::{Batch, Pair, Replica, Stage};
use crate::control::Failure;
use crate::flows::{Cursor, Edit, Effect, Gone, Tables, Translation};
use crate::lock;

/// The least time between two looks at the denied flows.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// How long one batch may spend looking for old flows. The other box's changes wait meanwhile.
const SCAN_SLICE: Duration = Duration::from_millis(200);
/// How long after a flow found no room the copy starts over, in case there is room by then.
const SHORT_RETRY: Duration = Duration::from_secs(30);
/// How far behind a standby may be while it counts as in step.
const LAG: Duration = Duration::from_secs(5);

/// A flow that the other box allows and this one denies, most likely because its policy is behind.
struct Denied {
    flow: Record,
    received: Instant,
    generation: u32,
}

pub struct Inflow<'a, 't> {
    pair: &'a Pair,
    number: u64,
    tables: &'a Tables<'t>,
    translation: Translation,
    is_mirror: bool,
    /// When the two boxes last had the same flows, before this began.
    parted: Option<Instant>,
    /// Hashes of the keys that have come, until all other flows have been removed.
    seen: Option<HashSet<u64>>,
    cursor: Cursor,
    hasher: RandomState,
    /// An idle flow is not sent again, so these are kept for when the policy catches up.
    denied: HashMap<KeyBytes, Denied>,
    reviewed: Instant,
    /// When a flow last found no room.
    short: Option<Instant>,
}

impl<'a, 't> Inflow<'a, 't> {
    pub fn begin(
        pair: &'a Pair,
        tables: &'a Tables<'t>,
        translation: Translation,
        is_mirror: bool,
    ) -> Self {
        let mut state = lock(&pair.state);
        (state.inflows, state.copy) = (state.inflows + 1, Replica::Behind);
        Self {
            pair,
            number: state.inflows,
            tables,
            translation,
            is_mirror,
            parted: state.shared,
            seen: Some(HashSet::new()),
            cursor: Cursor::default(),
            hasher: RandomState::new(),
            denied: HashMap::new(),
            reviewed: Instant::now(),
            short: None,
        }
    }

    pub fn apply(&mut self, batch: &Batch, snapshot: &Snapshot) -> Result<(), Failure> {
        self.is_mirror &= !self.pair.is_active();
        let updates = batch.updates().ok_or_else(Batch::garbled)?;
        self.pair.received.fetch_add(updates.len() as u64, Relaxed);
        let parted = self.parted.map(|parted| parted.elapsed());
        let edits = updates.into_iter().filter_map(|update| {
            let (edit, flow) = match (update, self.is_mirror) {
                (Update::Flow(flow), true) => (Edit::Replace, flow),
                (Update::Flow(flow), false) => (merging(&flow, parted)?, flow),
                (Update::Gone(flow), true) => (Edit::Forget, flow),
                (Update::Gone(_), false) => return None,
            };
            Some((edit, self.translation.of(flow, snapshot)?))
        });
        self.edit(edits.collect())?;
        if self.is_mirror {
            if batch.stage() != Stage::Copying {
                self.remove_unseen()?;
            }
            self.review_denied(snapshot)?;
        }
        if self.is_mirror && self.short.is_some_and(|at| at.elapsed() > SHORT_RETRY) {
            return Err(Failure::Refused("some found no room".into()));
        }
        self.report(match batch.stage() {
            _ if self.short.is_some() => Replica::Short,
            Stage::Following if self.is_mirror && self.seen.is_none() => Replica::InStep,
            _ => Replica::Behind,
        });
        Ok(())
    }

    fn edit(&mut self, edits: Vec<(Edit, Record)>) -> Result<(), Gone> {
        let received = Instant::now();
        self.tables.edit(edits, |edit, flow, effect| {
            let key = flow.key_bytes();
            if let (Some(seen), Edit::Replace) = (&mut self.seen, edit) {
                seen.insert(self.hasher.hash_one(key));
            }
            if !self.denied.is_empty() {
                self.denied.remove(&key);
            }
            match effect {
                Effect::Denied(generation) if self.is_mirror => {
                    let denied = Denied {
                        flow: *flow,
                        received,
                        generation,
                    };
                    self.denied.insert(key, denied);
                }
                Effect::NoRoom => {
                    self.pair.unplaced.fetch_add(1, Relaxed);
                    self.short = Some(received);
                }
                _ => {}
            }
        })
    }

    /// Removes some of the flows that ended while this box was not listening.
    fn remove_unseen(&mut self) -> Result<(), Gone> {
        let (began, mut unseen) = (Instant::now(), Vec::new());
        while let Some(seen) = self.seen.as_ref().filter(|_| began.elapsed() < SCAN_SLICE) {
            let note = |flow: &Record| {
                if !seen.contains(&self.hasher.hash_one(flow.key_bytes())) {
                    unseen.push((Edit::Forget, *flow));
                }
                Ok::<_, Gone>(())
            };
            if !self.tables.scan_step(&mut self.cursor, note)? {
                self.seen = None;
            }
        }
        match self.pair.is_active() {
            // It took over during the scan, and may have opened some of those itself.
            true => Ok(()),
            false => self.edit(unseen),
        }
    }

    fn review_denied(&mut self, snapshot: &Snapshot) -> Result<(), Gone> {
        if self.reviewed.elapsed() < REVIEW_INTERVAL {
            return Ok(());
        }
        let mut allowed = Vec::new();
        for denied in self.denied.values_mut() {
            let is_news = denied.generation != snapshot.generation();
            denied.generation = snapshot.generation();
            if is_news && denied.flow.reevaluate(snapshot).verdict.forwards() {
                allowed.push((Edit::Replace, denied.flow.aged(denied.received.elapsed())));
            }
        }
        self.reviewed = Instant::now();
        self.edit(allowed)
    }

    fn report(&self, copy: Replica) {
        let mut state = lock(&self.pair.state);
        if state.inflows == self.number {
            state.copy = copy;
            if copy == Replica::InStep {
                state.shared = Some(Instant::now());
            }
        }
    }
}

/// How to merge `flow`, when the boxes last had the same flows `parted` ago.
fn merging(flow: &Record, parted: Option<Duration>) -> Option<Edit> {
    // That was the other box's policy, which may have been behind.
    if matches!(
        flow.ended(),
        Some(DropReason::Revoked | DropReason::OwnerChanged)
    ) {
        return None;
    }
    // This box once had any flow from before that time. If it is gone, it has ended here, unless its
    // packets went by the other box.
    let is_news = parted.is_none_or(|parted| {
        flow.age() <= parted + LAG || flow.idle() + Record::MAX_IDLE_ERROR + LAG < parted
    });
    Some(if is_news { Edit::Merge } else { Edit::Advance })
}

impl Drop for Inflow<'_, '_> {
    fn drop(&mut self) {
        self.report(Replica::Behind);
    }
}
