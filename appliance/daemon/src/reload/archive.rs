//! What is kept of the policy in `state_dir`, each as an export in a folder of its own.
//!
//! A thread writes the policy in force, so that a slow disk delays no reload. It skips to the
//! latest, and writes only the files that are new.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use picket_model::store::{INDEX, Mirror};
use picket_model::{Error, Policy, Ruleset};

use super::source::LoadedPolicy;
use crate::lock::lock;

const LAST_GOOD: &str = "last-good";
/// The rules of the last good policy, which are quicker to read than all of it.
const RULES: &str = "last-good-rules";
const PREVIOUS_RULES: &str = "previous-rules";
/// There only between a rollback and its release.
const HELD_RULES: &str = "held-rules";

/// The least time between two writes, however fast pods come and go.
const PAUSE: Duration = Duration::from_millis(500);

/// The policy in force, its rules, and the rules before them if this process has seen those.
#[derive(Clone)]
pub struct Deposit {
    pub policy: Policy,
    pub rules: Ruleset,
    pub previous: Option<Ruleset>,
}

struct Shelves {
    last_good: Mirror,
    rules: Mirror,
    previous_rules: Mirror,
    is_first: bool,
    is_failing: bool,
}

struct Shared {
    folder: PathBuf,
    pending: Mutex<Option<Deposit>>,
    shelves: Mutex<Shelves>,
}

pub struct Archive {
    shared: Arc<Shared>,
    nudge: SyncSender<()>,
}

impl Archive {
    /// Writes nothing until it is given something to keep.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            folder: folder.into(),
            pending: Mutex::default(),
            shelves: Mutex::new(Shelves {
                last_good: Mirror::new(folder.join(LAST_GOOD)),
                rules: Mirror::new(folder.join(RULES)),
                previous_rules: Mirror::new(folder.join(PREVIOUS_RULES)),
                is_first: true,
                is_failing: false,
            }),
        });
        let ((nudge, nudges), writer) = (mpsc::sync_channel(1), shared.clone());
        thread::Builder::new()
            .name("archive".into())
            .spawn(move || {
                for () in nudges {
                    // It has logged any failure, and the next deposit tries again.
                    let _ = writer.flush();
                    thread::sleep(PAUSE);
                }
            })?;
        Ok(Self { shared, nudge })
    }

    pub fn keep(&self, deposit: Deposit) {
        *lock(&self.shared.pending) = Some(deposit);
        // If the channel is full, the thread is coming anyway.
        let _ = self.nudge.try_send(());
    }

    /// Waits until the last deposit is on disk, and returns the folder of its policy.
    pub fn flush(&self) -> Result<PathBuf, Error> {
        self.shared.flush()?;
        Ok(self.shared.folder.join(LAST_GOOD))
    }

    pub fn last_good(&self) -> Result<Option<LoadedPolicy>, Error> {
        let loaded = |policy| LoadedPolicy::new(policy, &self.shared.folder.join(LAST_GOOD));
        Ok(self.shared.read(LAST_GOOD)?.map(loaded))
    }

    pub fn previous_rules(&self) -> Result<Option<Ruleset>, Error> {
        self.shared.flush()?;
        self.shared.read_rules(PREVIOUS_RULES)
    }

    pub fn held_rules(&self) -> Result<Option<Ruleset>, Error> {
        self.shared.read_rules(HELD_RULES).or_else(|error| {
            // They were in force, so there is a second copy.
            log::warn!(
                "holding the rules last in force, since the held rules are damaged: {error}"
            );
            self.shared.read_rules(RULES)?.map(Some).ok_or(error)
        })
    }

    pub fn hold(&self, rules: &Ruleset) -> Result<(), Error> {
        Mirror::new(self.shared.folder.join(HELD_RULES)).copy(rules.as_policy())
    }

    pub fn release(&self) -> Result<(), Error> {
        let folder = self.shared.folder.join(HELD_RULES);
        let remove = || {
            fs::remove_file(folder.join(INDEX))?;
            File::open(&folder)?.sync_all()?;
            fs::remove_dir_all(&folder)
        };
        match remove() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map_err(Error::io(&folder)),
        }
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        // It has logged any failure.
        let _ = self.shared.flush();
    }
}

impl Shared {
    fn read(&self, name: &str) -> Result<Option<Policy>, Error> {
        let folder = self.folder.join(name);
        let is_there = folder.join(INDEX).exists();
        is_there.then(|| Policy::load(&folder)).transpose()
    }

    fn read_rules(&self, name: &str) -> Result<Option<Ruleset>, Error> {
        Ok(self.read(name)?.as_ref().map(Ruleset::of))
    }

    fn flush(&self) -> Result<(), Error> {
        let mut shelves = lock(&self.shelves);
        let Some(deposit) = lock(&self.pending).take() else {
            return Ok(());
        };
        let written = self.write(&mut shelves, &deposit);
        if let Err(error) = &written {
            lock(&self.pending).get_or_insert(deposit);
            if !shelves.is_failing {
                log::error!("cannot keep the last good policy; check `state_dir`: {error}");
            }
        }
        shelves.is_failing = written.is_err();
        written
    }

    fn write(&self, shelves: &mut Shelves, deposit: &Deposit) -> Result<(), Error> {
        // The rules may have changed while no daemon ran. Damaged ones are nothing to return to.
        let before_start = || {
            let kept = shelves.is_first.then(|| self.read_rules(RULES));
            kept?.ok()?.filter(|kept| !kept.is_like(&deposit.rules))
        };
        if let Some(previous) = deposit.previous.clone().or_else(before_start) {
            shelves.previous_rules.copy(previous.as_policy())?;
        }
        shelves.is_first = false;
        shelves.last_good.copy(&deposit.policy)?;
        shelves.rules.copy(deposit.rules.as_policy())
    }
}
