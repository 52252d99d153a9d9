//! The history on disk. Each revision is an export of its rules, in a folder named after its number.
//! Unchanged files are hard links. A folder counts only once it has its `revision.json`.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use picket_model::store::replace_file;
use picket_model::{Error, text};

use super::entry::{Entry, Facts, FileSize};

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

pub fn sizes(folder: &Path) -> io::Result<Vec<FileSize>> {
    let files = fs::read_dir(folder)?.map(|file| file?.metadata());
    let size = |it: fs::Metadata| (it.ino(), it.len().next_multiple_of(4096));
    files.map(|it| it.map(size)).collect()
}

pub fn link(from: &Path, to: &Path) -> io::Result<()> {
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

pub fn write_facts(folder: &Path, facts: &Facts) -> io::Result<()> {
    replace_file(&folder.join(FACTS), &serde_json::to_vec(facts)?, 0o644)
}
