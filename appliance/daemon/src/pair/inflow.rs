//! The other box's batches, going into this one's tables.
//!
//! A standby mirrors the active box: its flows are replaced, and any that the copy lacks are
//! removed. Otherwise flows are only merged, which removes nothing and moves each one forward or not
//! at all. Either way this box's own policy judges them.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use picket_engine::{KeyBytes, Record};
use picket_policy::Snapshot;

use super::batch::Update;
use super::{Batch, Pair, Replica, Stage};
use crate::control::Failure;
use crate::flows::{Edit, Effect, Gone, Tables, Translation};
use crate::lock;

/// The least time between two looks at the denied flows.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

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
    /// Hashes of the keys that have come, until the copy is whole.
    seen: Option<HashSet<u64>>,
    hasher: RandomState,
    /// An idle flow is not sent again, so these are kept for when the policy catches up.
    denied: HashMap<KeyBytes, Denied>,
    reviewed: Instant,
    is_short: bool,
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
            seen: Some(HashSet::new()),
            hasher: RandomState::new(),
            denied: HashMap::new(),
            reviewed: Instant::now(),
            is_short: false,
        }
    }

    pub fn apply(&mut self, batch: &Batch, snapshot: &Snapshot) -> Result<(), Failure> {
        self.is_mirror &= !self.pair.is_active();
        let updates = batch.updates().ok_or_else(Batch::garbled)?;
        self.pair.received.fetch_add(updates.len() as u64, Relaxed);
        let edits = updates.into_iter().filter_map(|update| {
            let (edit, flow) = match (update, self.is_mirror) {
                (Update::Flow(flow), true) => (Edit::Replace, flow),
                (Update::Flow(flow), false) => (Edit::Merge, flow),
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
        self.report(match batch.stage() {
            _ if self.is_short => Replica::Short,
            Stage::Following if self.is_mirror => Replica::InStep,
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
                    self.is_short = true;
                }
                _ => {}
            }
        })
    }

    /// Removes the flows that ended while this box was not listening.
    fn remove_unseen(&mut self) -> Result<(), Failure> {
        let Some(seen) = self.seen.take() else {
            return Ok(());
        };
        let mut unseen = Vec::new();
        self.tables.scan(|flow| {
            if !seen.contains(&self.hasher.hash_one(flow.key_bytes())) {
                unseen.push((Edit::Forget, *flow));
            }
            Ok::<_, Gone>(())
        })?;
        // It may have taken over during the scan, and opened some of those itself.
        if self.pair.is_active() || unseen.is_empty() {
            return Ok(());
        }
        self.edit(unseen)?;
        match self.is_short {
            true => Err(Failure::Refused("old flows were in the way".into())),
            false => Ok(()),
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
            if is_news && denied.flow.review(snapshot).verdict.forwards() {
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
        }
    }
}

impl Drop for Inflow<'_, '_> {
    fn drop(&mut self) {
        self.report(Replica::Behind);
    }
}
