//! What the other threads see of the policy.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use arc_swap::{ArcSwap, ArcSwapOption};
use picket_policy::{Citation, Snapshot};

use super::archive::Archive;
use super::hits::{Edition, History};
use crate::lock;

/// The policy in force, in brief.
pub struct Summary {
    pub revision: String,
    pub rules: usize,
    pub endpoints: usize,
    pub written: SystemTime,
    pub load_time: Duration,
    /// Its rules are those that a rollback returned to.
    pub is_held: bool,
}

impl Summary {
    pub(super) fn of(
        snapshot: &Snapshot,
        written: SystemTime,
        began: Instant,
        is_held: bool,
    ) -> Self {
        let documents = || snapshot.policy().parts().iter().map(|part| &part.document);
        Self {
            revision: snapshot.policy().revision().into(),
            rules: documents().map(|document| document.rules.len()).sum(),
            endpoints: documents().map(|document| document.endpoints.len()).sum(),
            written,
            load_time: began.elapsed(),
            is_held,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Wish {
    Rollback,
    Release,
}

/// A wish, and where to say what came of it.
pub(super) type Petition = (Wish, Sender<Result<(), String>>);

/// The policy in force, and how reloading goes.
pub struct Published {
    pub edition: ArcSwap<Edition>,
    pub summary: ArcSwap<Summary>,
    pub applied: AtomicU64,
    pub refused: AtomicU64,
    /// Why what is on disk was refused, until something is accepted.
    pub refusal: ArcSwapOption<String>,
    pub archive: Archive,
    history: Mutex<History>,
    pub(super) petitions: Mutex<Vec<Petition>>,
}

impl Published {
    pub(super) fn new(edition: Edition, summary: Summary, archive: Archive) -> Self {
        Self {
            edition: ArcSwap::from_pointee(edition),
            summary: ArcSwap::from_pointee(summary),
            applied: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            refusal: ArcSwapOption::empty(),
            archive,
            history: Mutex::default(),
            petitions: Mutex::default(),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.edition.load().snapshot.clone()
    }

    /// The rules in force that have decided anything since the start, each with how often.
    pub fn hits(&self) -> BTreeMap<Citation, u64> {
        lock(&self.history).hits(&self.edition.load())
    }

    /// Leaves a wish for the control thread, which the caller must wake.
    pub fn petition(&self, wish: Wish) -> Receiver<Result<(), String>> {
        let (answer, answered) = mpsc::channel();
        lock(&self.petitions).push((wish, answer));
        answered
    }

    pub(super) fn swap(&self, snapshot: Arc<Snapshot>) {
        let next = Arc::new(self.edition.load().next(snapshot));
        let mut history = lock(&self.history);
        history.retire(self.edition.swap(next));
    }

    /// Frees the replaced snapshots that every worker has let go of, and says whether any remain.
    pub(super) fn collect(&self) -> bool {
        lock(&self.history).collect(&self.edition.load())
    }
}
