//! One revision in the history.

use picket_control::reports::Revision;
use picket_model::Ruleset;
use serde::{Deserialize, Serialize};

/// What is stored beside a revision's rules.
#[derive(Clone, Serialize, Deserialize)]
pub struct Facts {
    #[serde(flatten)]
    pub revision: Revision,
    /// When it came into force, in milliseconds since the Unix epoch.
    pub began: u64,
    /// When the next revision did, even if that one is no longer kept.
    pub ended: Option<u64>,
}

/// The inode and size of a file. Revisions share their unchanged files.
pub type FileSize = (u64, u64);

pub struct Entry {
    pub facts: Facts,
    /// Its rules, until they are on disk.
    pub unsaved: Option<Ruleset>,
    /// Whether `facts` has changed since it was written.
    pub is_dirty: bool,
    pub files: Vec<FileSize>,
}

impl Entry {
    pub fn number(&self) -> u64 {
        self.facts.revision.revision
    }
}
