//! The copies of the policy in `state_dir`. Each is an export in a folder of its own.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use picket_model::store::INDEX;
use picket_model::{Error, Policy, Ruleset, text};

use super::hold::HoldTerms;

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
pub const HOLD_TERMS: &str = "hold.json";
const MAX_TERMS_BYTES: u64 = 64 << 20;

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
