//! The writer's state for one live cluster: its queue, cache and journal.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use picket_export::ClusterConfig;
use picket_service::logging::RepeatedError;

use super::cache::ClusterCache;
use super::journal::Journal;
use crate::clock::UnixTime;
use crate::follow::{Update, UpdateQueue};

/// The longest that a new confirmation waits to be written, if nothing else changes.
const REFRESH_INTERVAL: UnixTime = 10;
/// The pause after a failure to save. Each new attempt writes the whole state.
const SAVE_RETRY: Duration = Duration::from_secs(60);

pub struct LiveSource {
    pub config: ClusterConfig,
    pub cache: ClusterCache,
    queue: Arc<UpdateQueue>,
    journal: Journal,
    /// Whether there is a state for it, or the first attempt to get one has ended.
    pub is_attempted: bool,
    /// When the state in the policy folder was last known to be current.
    pub confirmed: UnixTime,
    /// What the folder's index says, which is updated less often.
    pub confirmed_in_index: UnixTime,
    /// Set by a rollback, until the follower has listed the cluster again.
    pub awaits_list: bool,
    is_unsaved: bool,
    /// The confirmation time in the journal.
    saved_confirmed: UnixTime,
    /// Set by a failure to save.
    retry_at: Option<Instant>,
    save_error: RepeatedError,
}

impl LiveSource {
    /// Starts from the state that the cluster was last seen in, if the journal has one.
    pub fn restore(config: &ClusterConfig, state_dir: &Path, queue: Arc<UpdateQueue>) -> Self {
        let journal = Journal::new(state_dir, &config.name);
        let cache = ClusterCache::restore(&journal, config).unwrap_or_else(|why| {
            log::warn!("{}: {why:#}; its last state is lost", config.name);
            ClusterCache::default()
        });
        Self {
            config: config.clone(),
            is_attempted: cache.is_complete(),
            confirmed: cache.confirmed(),
            confirmed_in_index: 0,
            saved_confirmed: cache.confirmed(),
            cache,
            queue,
            journal,
            awaits_list: false,
            is_unsaved: false,
            retry_at: None,
            save_error: RepeatedError::default(),
        }
    }

    /// Applies the queued updates. Returns whether the export may have changed.
    pub fn receive(&mut self) -> bool {
        let mut changed = false;
        for update in self.queue.take() {
            self.is_attempted |= matches!(update, Update::AttemptEnded);
            self.awaits_list &= !matches!(update, Update::List(..));
            changed |= self.cache.apply(update);
        }
        self.is_unsaved |= changed;
        changed
    }

    /// Records that the policy folder holds the present state.
    pub fn mark_exported(&mut self) {
        self.cache.set_checkpoint();
        self.confirmed = self.cache.confirmed();
    }

    /// Returns to the state that was last exported, and makes the follower start over.
    pub fn roll_back(&mut self) {
        self.cache.roll_back(&self.config);
        self.restart();
    }

    /// Discards the whole state, and makes the follower start over.
    pub fn forget(&mut self) {
        self.cache = ClusterCache::default();
        self.restart();
    }

    fn restart(&mut self) {
        self.queue.reject();
        self.journal.remove();
        (self.awaits_list, self.is_unsaved, self.is_attempted) = (true, true, true);
        self.retry_at = None;
    }

    /// Whether the cluster has been confirmed so much later than `written` that this is worth a write.
    pub fn is_newer_than(&self, written: UnixTime) -> bool {
        let tenth = (self.config.max_stale.0).map(|limit| (limit.as_secs() / 10).cast_signed());
        let interval = tenth.map_or(REFRESH_INTERVAL, |it| it.clamp(1, REFRESH_INTERVAL));
        // The clock may also have been set back.
        self.cache.is_complete() && (self.cache.confirmed() - written).abs() >= interval
    }

    /// A failure is logged, and does not stop the export.
    pub fn save(&mut self) {
        match self.retry_at {
            Some(retry_at) if Instant::now() < retry_at => return self.cache.discard_unsaved(),
            None if !self.is_unsaved && !self.is_newer_than(self.saved_confirmed) => return,
            _ => {}
        }
        (self.is_unsaved, self.saved_confirmed) = (false, self.cache.confirmed());
        let saved = self.cache.save(&mut self.journal);
        self.retry_at = saved.is_err().then(|| Instant::now() + SAVE_RETRY);
        match saved {
            Ok(()) => _ = self.save_error.clear(),
            Err(why) => self.save_error.report(format!(
                "{}: a restart would lose its state: {why:#}",
                self.config.name
            )),
        }
    }
}
