//! Writes the revisions that are only in memory, and removes those that were dropped.

use std::path::Path;
use std::sync::Mutex;

use picket_model::Error;
use picket_model::store::Mirror;

use super::folder::{link, sizes, write_facts};
use super::revisions::History;
use crate::lock::lock;
use crate::reload::state_dir;

/// Brings the disk up to date. `mirror` writes to `staging`, whose files are then linked. The lock is
/// not held while writing.
pub fn save(history: &Mutex<History>, mirror: &mut Mirror, staging: &Path) -> Result<(), Error> {
    // Later revisions wait for the next call, so that a busy peer cannot keep this one going.
    let (root, last) = {
        let history = lock(history);
        (history.root(), history.last_number())
    };
    loop {
        // Removing comes first, since it makes room.
        let dropped = lock(history).take_dropped();
        for folder in dropped.iter().map(|it| root.join(it.to_string())) {
            if let Err(error) = state_dir::remove(&folder) {
                log::warn!("cannot remove a revision from the history: {error}");
            }
        }
        let Some((facts, rules)) = lock(history).take_unsaved(last) else {
            return Ok(());
        };
        let number = facts.revision.revision;
        let folder = root.join(number.to_string());
        let mut write = || {
            if let Some(rules) = &rules {
                mirror.copy(rules.as_policy())?;
                link(staging, &folder).map_err(Error::io(&folder))?;
            }
            (write_facts(&folder, &facts).and_then(|()| sizes(&folder))).map_err(Error::io(&folder))
        };
        match write() {
            Ok(files) => lock(history).note_saved(number, files),
            // Someone has removed the folder, and its rules are gone with it.
            Err(_) if rules.is_none() && !folder.exists() => lock(history).forget(number),
            Err(error) => {
                lock(history).note_unsaved(number);
                return Err(error);
            }
        }
    }
}
