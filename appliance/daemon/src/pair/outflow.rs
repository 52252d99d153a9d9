//! This box's flows as batches: all of them, then their changes for as long as it is active.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::{Batch, Pair, Stage};
use crate::flows::{Overflow, Tap, Tapped};

/// How long to wait for a change. An empty batch then shows that the copy is still current.
const QUIET: Duration = Duration::from_millis(200);
/// Updates after which a batch is sent. One more ring of changes still fits in it.
const ENOUGH: usize = 2048;
/// How long a box that has become the standby goes on: its workers have changes yet to report.
const AFTERMATH: Duration = Duration::from_millis(500);

pub struct Outflow<'a> {
    pair: &'a Pair,
    changes: Tapped,
    /// By worker.
    ledgers: Vec<Ledger>,
    last_active: Instant,
}

impl<'a> Outflow<'a> {
    pub fn begin(pair: &'a Pair, tap: &Tap, workers: usize) -> Self {
        Self {
            pair,
            changes: tap.open(),
            ledgers: (0..workers).map(|_| Ledger::default()).collect(),
            last_active: Instant::now(),
        }
    }

    pub fn next_batch(&mut self) -> Result<Batch, Overflow> {
        let (mut batch, mut within) = (Batch::new(), QUIET);
        while batch.count() < ENOUGH
            && self.changes.take(within, |(worker, slot), flow| {
                self.ledgers[worker].note(slot, flow, &mut batch)
            })?
        {
            within = Duration::ZERO;
        }
        if self.pair.is_active() {
            self.last_active = Instant::now();
        }
        let is_drained = batch.count() < ENOUGH && self.last_active.elapsed() > AFTERMATH;
        batch.set_stage(match self.changes.is_whole() {
            false => Stage::Copying,
            true if is_drained => Stage::Over,
            true => Stage::Following,
        });
        self.pair.sent.fetch_add(batch.count() as u64, Relaxed);
        Ok(batch)
    }
}
