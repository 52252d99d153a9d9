//! Reads an export or a file written by hand.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use super::layout::{INDEX, Index, MAX_FILES, TRAILER, digest_in, is_intact, revision_of};
use crate::text::{self, MAX_TOML_BYTES};
use crate::{Document, Error, Name, Part, Policy};

/// How many times to restart when a writer replaces the revision being read. Each attempt keeps the
/// files that it parsed, so the reader catches up with the writer.
const ATTEMPTS: usize = 50;

/// Reads successive revisions of a policy, and parses only the files that changed.
#[derive(Default)]
pub struct Reader {
    parts: HashMap<Name, (FileStamp, Arc<Part>)>,
    last: Option<Policy>,
}

/// File metadata that changes with every write. It reveals damage to a file that is already parsed.
#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl FileStamp {
    fn of(path: &Path) -> Result<Self, Error> {
        let metadata = fs::metadata(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::invalid(
                path,
                "listed in index.toml but missing, so the folder is incomplete or mixes two \
                 revisions: export again",
            ),
            _ => Error::io(path)(cause),
        })?;
        Ok(Self {
            inode: metadata.ino(),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

impl Reader {
    /// Reads the folder or file at `path`.
    pub fn read(&mut self, path: &Path) -> Result<Policy, Error> {
        if path.is_dir() {
            return self.read_export(path);
        }
        Policy::parse(path, &text::read(path, MAX_TOML_BYTES)?)
    }

    fn read_export(&mut self, folder: &Path) -> Result<Policy, Error> {
        let mut index = read_index(folder)?;
        for _ in 1..ATTEMPTS {
            let outcome = self.read_revision(folder, &index);
            if outcome.is_ok() {
                return outcome;
            }
            let latest = read_index(folder)?;
            if latest.revision == index.revision {
                break;
            }
            index = latest;
        }
        self.read_revision(folder, &index)
    }

    fn read_revision(&mut self, folder: &Path, index: &Index) -> Result<Policy, Error> {
        let listed: HashSet<&Name> = index.files.iter().collect();
        self.parts.retain(|name, _| listed.contains(name));
        // Parse every file before reporting an error, so that the next attempt has less to do.
        let parts: Vec<_> = index
            .files
            .iter()
            .map(|name| self.read_part(folder, name))
            .collect();
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;

        let last = self.last.as_ref().map_or(&[][..], Policy::parts);
        let same_scope = last
            .first()
            .is_some_and(|first| Arc::ptr_eq(first, &parts[0]));
        let checked: HashSet<*const Part> = last.iter().map(Arc::as_ptr).collect();
        let policy = Policy::assemble(parts, index.revision.clone(), |part| {
            same_scope && checked.contains(&Arc::as_ptr(part))
        })?;
        self.last = Some(policy.clone());
        Ok(policy.with_live(index.live.clone()))
    }

    fn read_part(&mut self, folder: &Path, name: &Name) -> Result<Arc<Part>, Error> {
        let path = folder.join(name);
        let stamp = FileStamp::of(&path)?;
        let known = self.parts.get(name);
        if let Some((_, part)) = known.filter(|(known, _)| *known == stamp) {
            return Ok(part.clone());
        }
        let text = read_complete(&path)?;
        let intact = is_intact(name, &text);
        let part = match known {
            Some((_, part)) if intact => part.clone(),
            _ => Arc::new(Part::new(&path, Document::parse(&path, &text)?)),
        };
        if !intact {
            let message =
                "changed since it was exported, or taken from another revision: export again";
            return Err(Error::invalid(&path, message));
        }
        self.parts.insert(name.clone(), (stamp, part.clone()));
        Ok(part)
    }
}

impl Policy {
    /// Reads an exported folder or a file written by hand. To follow changes, keep a
    /// [`Reader`] instead.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Reader::default().read(path)
    }
}

/// Reads an exported file, and refuses it if the trailer is missing.
pub(super) fn read_complete(path: &Path) -> Result<String, Error> {
    let text = text::read(path, MAX_TOML_BYTES)?;
    if !text.replace('\r', "").contains(&format!("\n{TRAILER}")) {
        let message = format!(
            "the file was cut short (its last line should be `{}`): export again",
            TRAILER.trim()
        );
        return Err(Error::invalid(path, message));
    }
    Ok(text)
}

pub(super) fn read_index(folder: &Path) -> Result<Index, Error> {
    let path = folder.join(INDEX);
    if !path.exists() {
        let message = "no index.toml here: give a folder that `picket export` wrote, or the path \
                       of one policy file";
        return Err(Error::invalid(folder, message));
    }
    exported_files(folder)?;
    let index: Index = text::parse_toml(&path, &read_complete(&path)?)?;
    let is_well_formed = (1..=MAX_FILES).contains(&index.files.len())
        && index.files.iter().all(|name| digest_in(name).is_some());
    if !is_well_formed || index.revision != revision_of(&index.files) {
        return Err(Error::invalid(
            &path,
            "changed since it was exported: export again",
        ));
    }
    Ok(index)
}

/// The names of the folder's TOML files. A file that no export wrote is an error, because whoever
/// put it there expects its rules to be enforced.
pub(super) fn exported_files(folder: &Path) -> Result<Vec<Name>, Error> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::io(folder))? {
        let entry = entry.map_err(Error::io(folder))?;
        let name = Name::from(entry.file_name().to_string_lossy());
        if !name.ends_with(".toml") || name.starts_with('.') {
            continue;
        }
        if name != INDEX && digest_in(&name).is_none() {
            let message = "not written by `picket export`, so it would have no effect in a policy \
                           folder: move it elsewhere";
            return Err(Error::invalid(&entry.path(), message));
        }
        names.push(name);
    }
    Ok(names)
}
