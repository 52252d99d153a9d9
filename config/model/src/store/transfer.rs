//! Moves an export between machines file by file, without parsing it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::layout::{MAX_FILES, digest_in, is_intact};
use super::read::{read_complete, read_index};
use super::write::commit;
use crate::{Error, LiveCluster, Name};

/// The revision and file names of an exported folder.
pub struct Listing {
    pub revision: Name,
    pub files: Vec<Name>,
    pub live: Vec<LiveCluster>,
    folder: PathBuf,
}

impl Listing {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let index = read_index(folder)?;
        Ok(Self {
            revision: index.revision,
            files: index.files,
            live: index.live,
            folder: folder.into(),
        })
    }

    /// Reads one of the files. Fails if a later revision has removed it.
    pub fn text(&self, name: &str) -> Result<String, Error> {
        let path = self.folder.join(name);
        let text = read_complete(&path)?;
        check(&path, name, &text)?;
        Ok(text)
    }
}

fn check(path: &Path, name: &str, text: &str) -> Result<(), Error> {
    match is_intact(name, text) {
        true => Ok(()),
        false => Err(Error::invalid(
            path,
            "the file changed after it was exported",
        )),
    }
}

/// Atomically makes `files` the folder's current revision. `texts` has the contents of the files
/// that the folder lacks.
pub fn install(
    folder: &Path,
    files: &[Name],
    live: &[LiveCluster],
    texts: &HashMap<Name, String>,
) -> Result<(), Error> {
    let is_plain = |name: &Name| !name.contains(['"', '\\']) && digest_in(name).is_some();
    if !(1..=MAX_FILES).contains(&files.len()) || !files.iter().all(is_plain) {
        return Err(Error::invalid(
            folder,
            "the list of files is not that of an export",
        ));
    }
    (texts.iter()).try_for_each(|(name, text)| check(&folder.join(name), name, text))?;
    commit(folder, texts.iter(), files, live)
}
