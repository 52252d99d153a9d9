//! The copies of the policy in `state_dir`. Each is an export in a folder of its own.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use picket_model::store::{INDEX, Mirror, replace_file};
use picket_model::{Error, Policy, Ruleset, text};

use super::history::{self, History};
use super::hold::{Hold, HoldTerms};

pub const LAST_GOOD: &str = "last-good";
/// The rules of the last good policy, which are quicker to read than all of it.
pub const RULES: &str = "last-good-rules";
pub const HISTORY: &str = "history";
/// The one step back that earlier releases kept. It is moved into the history.
pub const PREVIOUS_RULES: &str = "previous-rules";
/// The policy of the last `rollback --dry-run`.
pub const PREVIEW: &str = "rollback-preview";
/// Exists only between a rollback and its release.
pub const HELD_RULES: &str = "held-rules";
/// In `HELD_RULES`. Without it, all rules are held.
const HOLD_TERMS: &str = "hold.json";
const MAX_TERMS_BYTES: u64 = 64 << 20;

/// What `state_dir` should hold.
#[derive(Clone)]
pub struct InForce {
    pub policy: Policy,
    pub rules: Ruleset,
    pub held: Option<Hold>,
}

/// `None` if there is no copy in `folder`.
pub fn read(folder: &Path) -> Result<Option<Policy>, Error> {
    let exists = folder.join(INDEX).exists();
    exists.then(|| Policy::load(folder)).transpose()
}

pub fn read_rules(folder: &Path) -> Result<Option<Ruleset>, Error> {
    Ok(read(folder)?.as_ref().map(Ruleset::of))
}

pub fn read_hold_terms(state_dir: &Path) -> Result<HoldTerms, Error> {
    let path = state_dir.join(HELD_RULES).join(HOLD_TERMS);
    if !path.exists() {
        return Ok(HoldTerms::default());
    }
    let terms = serde_json::from_str(&text::read(&path, MAX_TERMS_BYTES)?);
    terms.map_err(|error| Error::invalid(&path, error.to_string()))
}

/// Removes the copy in `folder`, if there is one. This works on a full disk.
pub fn remove(folder: &Path) -> Result<(), Error> {
    let unless_missing = |result: io::Result<()>| match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.map_err(Error::io(folder)),
    };
    // The index goes first, so that a crash leaves the copy whole or absent.
    let index = fs::remove_file(folder.join(INDEX));
    unless_missing(index.and_then(|()| File::open(folder)?.sync_all()))?;
    unless_missing(fs::remove_dir_all(folder))
}

/// Writes the copies. It skips the files that are there already.
pub struct StateWriter {
    folder: PathBuf,
    last_good: Mirror,
    rules: Mirror,
    held_rules: Mirror,
    hold_terms: Option<Arc<HoldTerms>>,
}

impl StateWriter {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            last_good: Mirror::new(folder.join(LAST_GOOD)),
            rules: Mirror::new(folder.join(RULES)),
            held_rules: Mirror::new(folder.join(HELD_RULES)),
            hold_terms: None,
        }
    }

    /// Writes what a restart enforces: the held rules and the last good policy.
    pub fn write_policy(&mut self, in_force: &InForce) -> Result<(), Error> {
        match &in_force.held {
            Some(hold) => self.write_hold(hold)?,
            None => remove(&self.folder.join(HELD_RULES))?,
        }
        self.last_good.copy(&in_force.policy)
    }

    fn write_hold(&mut self, hold: &Hold) -> Result<(), Error> {
        let folder = self.folder.join(HELD_RULES);
        let write_terms = || {
            fs::create_dir_all(&folder)?;
            let terms = serde_json::to_vec(&*hold.terms)?;
            replace_file(&folder.join(HOLD_TERMS), &terms, 0o644)?;
            File::open(&folder)?.sync_all()
        };
        // A crash must neither leave a new hold without its terms, nor widen one to stale rules.
        let is_new = !folder.join(INDEX).exists();
        if is_new {
            write_terms().map_err(Error::io(&folder))?;
        }
        self.held_rules.copy(hold.earlier.as_policy())?;
        let is_written = |it: &Arc<HoldTerms>| Arc::ptr_eq(it, &hold.terms);
        if !is_new && !self.hold_terms.as_ref().is_some_and(is_written) {
            write_terms().map_err(Error::io(&folder))?;
        }
        self.hold_terms = Some(hold.terms.clone());
        Ok(())
    }

    /// Writes what a rollback needs.
    pub fn write_rules(
        &mut self,
        in_force: &InForce,
        history: &Mutex<History>,
    ) -> Result<(), Error> {
        history::save(history, &mut self.rules, &self.folder.join(RULES))?;
        remove(&self.folder.join(PREVIOUS_RULES))?;
        self.rules.copy(in_force.rules.as_policy())
    }
}
