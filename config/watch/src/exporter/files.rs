//! The clusters that are read from manifest files, and read again when those change.
//!
//! The files are polled, which sees through swapped links and works on any file system. They are
//! read only after standing still for one interval, and the result counts only if they have not
//! moved meanwhile: a file that is being written may parse, yet lack its last policy.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use picket_export::{Config, Inventories, Source};
use picket_model::Name;
use walkdir::{DirEntry, WalkDir};

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(PartialEq)]
struct FileStamp {
    path: PathBuf,
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

type Stamp = Vec<FileStamp>;

pub struct Files {
    sources: Vec<(Name, PathBuf)>,
    read: Stamp,
    polled: Stamp,
}

impl Files {
    pub fn new(sources: Vec<(Name, PathBuf)>) -> Self {
        Self {
            sources,
            read: Stamp::new(),
            polled: Stamp::new(),
        }
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Name> {
        self.sources.iter().map(|(name, _)| name)
    }

    pub fn read(&mut self, config: &Config) -> Result<Inventories> {
        self.read = self.stamp();
        let sources = self.sources.iter();
        let sources: Vec<_> = sources
            .map(|(name, path)| (name.clone(), Source::Path(path)))
            .collect();
        Ok(picket_export::read(config, &sources)?)
    }

    /// The clusters, if their files have changed and come to rest.
    pub fn poll(&mut self, config: &Config) -> Option<Result<Inventories>> {
        let stamp = self.stamp();
        let before = std::mem::replace(&mut self.polled, stamp);
        if self.polled == self.read || self.polled != before {
            return None;
        }
        if let Some(emptied) = self.emptied() {
            let path = emptied.display();
            return Some(Err(anyhow!(
                "{path} has become empty: fill it again, or delete it"
            )));
        }
        let result = self.read(config);
        (self.stamp() == self.polled).then_some(result)
    }

    /// A file stays empty for as long as the `kubectl get` that is redirected into it takes.
    fn emptied(&self) -> Option<&Path> {
        let had_text = |path| {
            self.read
                .iter()
                .any(|file| file.path == path && file.length > 0)
        };
        let empty = self.polled.iter().filter(|file| file.length == 0);
        empty.map(|file| &*file.path).find(|path| had_text(*path))
    }

    fn stamp(&self) -> Stamp {
        let is_shown = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let walks = self.sources.iter().flat_map(|(_, path)| {
            let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
            walk.into_iter().filter_entry(is_shown)
        });
        let stamp = |entry: DirEntry| {
            // The export itself may lie among the manifests.
            let is_export = entry.path().extension().is_some_and(|e| e == "toml");
            let file = entry
                .metadata()
                .ok()
                .filter(|m| m.is_file() && !is_export)?;
            Some(FileStamp {
                path: entry.into_path(),
                inode: file.ino(),
                length: file.len(),
                changed: (file.ctime(), file.ctime_nsec()),
            })
        };
        walks.flatten().filter_map(stamp).collect()
    }
}
