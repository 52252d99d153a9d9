//! The policy in force, as the reload thread publishes it to the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use picket_control::reports::{ClusterStatus, HoldRequest, HoldStatus};
use picket_engine::Time;
use picket_engine::settings::Mode;
use picket_model::{Name, Policy};
use picket_policy::{Citation, Snapshot};

use super::active_policy::{ActivePolicy, HitHistory};
use super::block_store::BlockStore;
use super::freshness::{ClusterAge, Freshness};
use crate::lock::lock;

/// Facts about the policy in force, for logs, metrics and `status`.
pub struct Summary {
    pub revision: String,
    pub rules: usize,
    pub endpoints: usize,
    pub written: SystemTime,
    pub load_time: Duration,
    /// Set while a rollback holds earlier rules.
    pub hold: Option<HoldStatus>,
}

impl Summary {
    pub fn of(
        snapshot: &Snapshot,
        written: SystemTime,
        began: Instant,
        hold: Option<HoldStatus>,
    ) -> Self {
        let documents = || snapshot.policy().parts().iter().map(|part| &part.document);
        Self {
            revision: snapshot.policy().revision().into(),
            rules: documents().map(|document| document.rules.len()).sum(),
            endpoints: documents().map(|document| document.endpoints.len()).sum(),
            written,
            load_time: began.elapsed(),
            hold,
        }
    }
}

pub enum ReloadCommand {
    /// Roll back, or release.
    Hold(HoldRequest),
    /// Send the policy and the hold that the request would put in force.
    PreviewHold(HoldRequest, Sender<(Policy, Option<HoldStatus>)>),
    /// Put the stored blocks in force, and save them.
    ApplyBlocks,
}

/// A command, with its reply channel.
type PendingCommand = (ReloadCommand, Sender<Result<(), String>>);

/// The policy in force, and the results of reloading it.
pub struct SharedPolicy {
    pub active: ArcSwap<ActivePolicy>,
    pub summary: ArcSwap<Summary>,
    pub applied: AtomicU64,
    pub refused: AtomicU64,
    /// Why the policy on disk was refused. It is cleared when one is accepted.
    pub refusal: ArcSwapOption<String>,
    /// Why the configuration file that the last SIGHUP found is not wholly in force.
    pub config_problem: ArcSwapOption<String>,
    pub blocks: BlockStore,
    history: Mutex<HitHistory>,
    commands: Mutex<Vec<PendingCommand>>,
}

impl SharedPolicy {
    pub fn new(active: ActivePolicy, summary: Summary, blocks: BlockStore) -> Self {
        Self {
            blocks,
            active: ArcSwap::from_pointee(active),
            summary: ArcSwap::from_pointee(summary),
            applied: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            refusal: ArcSwapOption::empty(),
            config_problem: ArcSwapOption::empty(),
            history: Mutex::default(),
            commands: Mutex::default(),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.active.load().snapshot.clone()
    }

    pub fn mode(&self) -> Mode {
        self.active.load().mode
    }

    /// Whether any block is in force, or is about to be.
    pub fn has_blocks(&self) -> bool {
        !(self.blocks.list().is_empty() && self.active.load().snapshot.blocks().list().is_empty())
    }

    /// The hit count since the daemon started, for each rule in force that has any.
    pub fn hits(&self) -> BTreeMap<Citation, u64> {
        lock(&self.history).hits(&self.active.load())
    }

    pub fn live_clusters(&self, now: Time) -> Vec<ClusterStatus> {
        let status = |cluster: &ClusterAge| ClusterStatus {
            name: cluster.exported.cluster.clone(),
            age_seconds: cluster.age(now).as_secs(),
            max_stale_seconds: cluster.exported.max_stale_seconds,
            stale: cluster.is_stale(now),
        };
        let active = self.active.load();
        active.freshness.clusters().iter().map(status).collect()
    }

    /// The clusters that exceed a compile budget.
    pub fn over_budget(&self) -> BTreeSet<Name> {
        let snapshot = self.snapshot();
        snapshot
            .overruns()
            .iter()
            .map(|overrun| overrun.cluster.clone())
            .collect()
    }

    /// Queues a command for the reload thread, which the caller must wake.
    pub fn request(&self, command: ReloadCommand) -> Receiver<Result<(), String>> {
        let (answer, answered) = mpsc::channel();
        lock(&self.commands).push((command, answer));
        answered
    }

    pub fn take_commands(&self) -> Vec<PendingCommand> {
        std::mem::take(&mut lock(&self.commands))
    }

    pub fn swap(&self, snapshot: Arc<Snapshot>, freshness: Freshness) {
        self.swap_in_mode(snapshot, freshness, self.mode());
    }

    /// A worker gets the snapshot and the mode together.
    pub fn swap_in_mode(&self, snapshot: Arc<Snapshot>, freshness: Freshness, mode: Mode) {
        let next = Arc::new(self.active.load().next(snapshot, freshness, mode));
        let mut history = lock(&self.history);
        history.retire(self.active.swap(next));
    }

    /// Frees the replaced snapshots that no worker uses any more. True if some are still in use.
    pub fn collect(&self) -> bool {
        lock(&self.history).collect(&self.active.load())
    }
}
