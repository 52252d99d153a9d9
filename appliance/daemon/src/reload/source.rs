//! Reads the policy on disk, but never a partly written one.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use picket_model::store::{INDEX, Reader};
use picket_model::{Error, Policy};

use super::watch::{Fingerprint, Watch};

pub struct Source {
    pub path: PathBuf,
    pub watch: Watch,
    reader: Reader,
    seen: Fingerprint,
}

/// A policy that was read, and when it was written.
#[derive(Clone)]
pub struct LoadedPolicy {
    pub policy: Policy,
    pub written: SystemTime,
}

impl LoadedPolicy {
    pub fn new(policy: Policy, path: &Path) -> Self {
        let file = fs::metadata(path.join(INDEX)).or_else(|_| fs::metadata(path));
        let written = file.and_then(|file| file.modified());
        Self {
            written: written.unwrap_or_else(|_| SystemTime::now()),
            policy,
        }
    }
}

impl Source {
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            watch: Watch::new(path),
            reader: Reader::default(),
            seen: Fingerprint::default(),
        }
    }

    /// `None` if a writer has the file open, or wrote while it was being read.
    pub fn read(&mut self) -> Result<Option<LoadedPolicy>, Error> {
        if self.watch.is_being_written() {
            return Ok(None);
        }
        let before = Fingerprint::of(&self.path);
        let policy = self.reader.read(&self.path);
        // An export's digests prove that it is one whole revision. A single file has no digest.
        self.watch.take_events();
        if self.watch.is_being_written()
            || self.path.is_file() && Fingerprint::of(&self.path) != before
        {
            return Ok(None);
        }
        self.seen = before;
        let policy = policy?;
        if policy.endpoints().any(|endpoint| endpoint.stand_in) {
            let message = "has stand-in pods with made-up addresses, so it cannot judge real traffic: \
                           export from the clusters' running Pods";
            return Err(Error::invalid(&self.path, message));
        }
        Ok(Some(LoadedPolicy::new(policy, &self.path)))
    }

    pub fn has_changed(&self) -> bool {
        Fingerprint::of(&self.path) != self.seen
    }
}
