//! The copies of the policy in `state_dir`. Each is an export in a folder of its own.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use picket_model::store::{INDEX, Mirror};
use picket_model::{Error, Policy, Ruleset};

pub const LAST_GOOD: &str = "last-good";
/// The rules of the last good policy, which are quicker to read than all of it.
pub const RULES: &str = "last-good-rules";
pub const PREVIOUS_RULES: &str = "previous-rules";
/// Exists only between a rollback and its release.
pub const HELD_RULES: &str = "held-rules";

/// What `state_dir` should hold.
#[derive(Clone)]
pub struct InForce {
    pub policy: Policy,
    pub rules: Ruleset,
    /// The rules before these, if this process has seen them.
    pub previous: Option<Ruleset>,
    /// The rules that a rollback holds.
    pub held: Option<Ruleset>,
}

/// `None` if there is no copy in `folder`.
pub fn read(folder: &Path) -> Result<Option<Policy>, Error> {
    let exists = folder.join(INDEX).exists();
    exists.then(|| Policy::load(folder)).transpose()
}

pub fn read_rules(folder: &Path) -> Result<Option<Ruleset>, Error> {
    Ok(read(folder)?.as_ref().map(Ruleset::of))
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
    previous_rules: Mirror,
    held_rules: Mirror,
    is_first: bool,
}

impl StateWriter {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            last_good: Mirror::new(folder.join(LAST_GOOD)),
            rules: Mirror::new(folder.join(RULES)),
            previous_rules: Mirror::new(folder.join(PREVIOUS_RULES)),
            held_rules: Mirror::new(folder.join(HELD_RULES)),
            is_first: true,
        }
    }

    /// Writes what a restart enforces: the held rules and the last good policy.
    pub fn write_policy(&mut self, in_force: &InForce) -> Result<(), Error> {
        match &in_force.held {
            Some(rules) => self.held_rules.copy(rules.as_policy())?,
            None => remove(&self.folder.join(HELD_RULES))?,
        }
        self.last_good.copy(&in_force.policy)
    }

    /// Writes what a rollback needs.
    pub fn write_rules(&mut self, in_force: &InForce) -> Result<(), Error> {
        // The rules may have changed while no daemon ran. Damaged ones are ignored.
        let before_start = || {
            let saved = self.is_first.then(|| read_rules(&self.folder.join(RULES)));
            saved?
                .ok()?
                .filter(|saved| !saved.is_equivalent(&in_force.rules))
        };
        if let Some(previous) = in_force.previous.clone().or_else(before_start) {
            self.previous_rules.copy(previous.as_policy())?;
        }
        self.is_first = false;
        self.rules.copy(in_force.rules.as_policy())
    }
}
