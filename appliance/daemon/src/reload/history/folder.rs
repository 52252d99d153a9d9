//! The history on disk. Each revision is an export of its rules, in a folder named after its number.
//! Unchanged files are hard links. A folder counts only once it has its `revision.json`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use picket_model::store::{Mirror, replace_file};
use picket_model::{Error, text};

use super::entry::{Entry, Facts, FileSize};
use super::revisions::History;
use crate::lock::lock;
use crate::reload::state_dir;

const FACTS: &str = "revision.json";
const MAX_FACTS_BYTES: u64 = 1 << 20;

/// The numbers of the folders in `history`, in order.
pub fn numbers(history: &Path) -> Vec<u64> {
    let folders = fs::read_dir(history).into_iter().flatten().flatten();
    let mut numbers =
        Vec::from_iter(folders.filter_map(|it| it.file_name().to_str()?.parse().ok()));
    numbers.sort_unstable();
    numbers
}

pub fn read(folder: &Path) -> Result<Entry, Error> {
    let path = folder.join(FACTS);
    let facts = serde_json::from_str(&text::read(&path, MAX_FACTS_BYTES)?);
    Ok(Entry {
        facts: facts.map_err(|error| Error::invalid(&path, error.to_string()))?,
        unsaved: None,
        is_dirty: false,
        files: sizes(folder).map_err(Error::io(folder))?,
    })
}

fn sizes(folder: &Path) -> io::Result<Vec<FileSize>> {
    let files = fs::read_dir(folder)?.map(|file| file?.metadata());
    let size = |it: fs::Metadata| (it.ino(), it.len().next_multiple_of(4096));
    files.map(|it| it.map(size)).collect()
}

fn link(from: &Path, to: &Path) -> io::Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir_all(to)?;
    for file in fs::read_dir(from)? {
        let file = file?;
        fs::hard_link(file.path(), to.join(file.file_name()))?;
    }
    File::open(to)?.sync_all()
}

fn write_facts(folder: &Path, facts: &Facts) -> io::Result<()> {
    replace_file(&folder.join(FACTS), &serde_json::to_vec(facts)?, 0o644)
}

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
