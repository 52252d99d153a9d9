//! Moves an export between machines file by file, without parsing it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::read::{read_index, read_whole};
use super::write::commit;
use super::{MAX_FILES, digest_in, is_intact};
use crate::{Error, Name};

/// The revision in a folder.
pub struct Listing {
    pub revision: Name,
    pub files: Vec<Name>,
    folder: PathBuf,
}

impl Listing {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let index = read_index(folder)?;
        Ok(Self {
            revision: index.revision,
            files: index.files,
            folder: folder.into(),
        })
    }

    /// The text of one of its files. It fails if a later revision has removed that.
    pub fn text(&self, name: &str) -> Result<String, Error> {
        let path = self.folder.join(name);
        let text = read_whole(&path)?;
        check(&path, name, &text)?;
        Ok(text)
    }
}

fn check(path: &Path, name: &str, text: &str) -> Result<(), Error> {
    match is_intact(name, text) {
        true => Ok(()),
        false => Err(Error::invalid(path, "changed since it was exported")),
    }
}

/// Makes `files` the folder's revision in one step. `texts` has those that are not there yet.
pub fn install(folder: &Path, files: &[Name], texts: &HashMap<Name, String>) -> Result<(), Error> {
    let is_plain = |name: &Name| !name.contains(['"', '\\']) && digest_in(name).is_some();
    if !(1..=MAX_FILES).contains(&files.len()) || !files.iter().all(is_plain) {
        return Err(Error::invalid(folder, "given files that are no export's"));
    }
    (texts.iter()).try_for_each(|(name, text)| check(&folder.join(name), name, text))?;
    commit(folder, texts.iter(), files)
}
