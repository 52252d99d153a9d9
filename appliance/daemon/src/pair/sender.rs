//! Turns this box's flows into batches: first all of them, then their changes while it is active.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use picket_control::{Batch, Stage};

use super::sent_keys::SentKeys;
use crate::flows::{ChangeTap, Overflow, TapReader};
use crate::shared::Pair;

/// How long to wait for a change. An empty batch then shows that the copy is still current.
const IDLE_WAIT: Duration = Duration::from_millis(200);
/// Updates after which a batch is sent. One more ring of changes still fits in it.
const BATCH_UPDATES: usize = 2048;
/// How long a box keeps sending after it becomes the standby, so that its last changes arrive.
const DRAIN_TIME: Duration = Duration::from_millis(500);

pub struct FlowSender<'a> {
    pair: &'a Pair,
    changes: TapReader,
    /// By worker.
    sent_keys: Vec<SentKeys>,
    last_active: Instant,
}

impl<'a> FlowSender<'a> {
    pub fn begin(pair: &'a Pair, tap: &ChangeTap, workers: usize) -> Self {
        Self {
            pair,
            changes: tap.open(),
            sent_keys: (0..workers).map(|_| SentKeys::default()).collect(),
            last_active: Instant::now(),
        }
    }

    pub fn next_batch(&mut self) -> Result<Batch, Overflow> {
        let (mut batch, mut within) = (Batch::empty(), IDLE_WAIT);
        while batch.count() < BATCH_UPDATES
            && self.changes.take(within, |(worker, slot), flow| {
                self.sent_keys[worker].record(slot, flow, &mut batch)
            })?
        {
            within = Duration::ZERO;
        }
        if self.pair.is_active() {
            self.last_active = Instant::now();
        }
        let is_drained = batch.count() < BATCH_UPDATES && self.last_active.elapsed() > DRAIN_TIME;
        batch.set_stage(match self.changes.is_complete() {
            false => Stage::Copying,
            true if is_drained => Stage::Over,
            true => Stage::Following,
        });
        self.pair.sent.fetch_add(batch.count() as u64, Relaxed);
        Ok(batch)
    }
}
