//! Writes the policy in force, its hold and its history to `state_dir`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use picket_model::store::{INDEX, Mirror, replace_file};
use picket_model::{Error, Policy, Ruleset};

use super::history::{self, History};
use super::hold::{Hold, HoldTerms};
use super::state_dir::{HELD_RULES, HOLD_TERMS, LAST_GOOD, PREVIOUS_RULES, RULES, remove};

/// What `state_dir` should hold.
#[derive(Clone)]
pub struct InForce {
    pub policy: Policy,
    pub rules: Ruleset,
    pub held: Option<Hold>,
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
