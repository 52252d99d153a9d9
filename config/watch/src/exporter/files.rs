//! The clusters that are read from manifest files, and read again when those change.
//!
//! The files are polled, which sees through swapped links and works on any file system. They are
//! read only after standing still for one interval, and the result counts only if they have not
//! moved meanwhile: a file that is being written may parse, yet lack its last policy.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use picket_export::{ClusterConfig, Inventory, Source};
use picket_service::trouble::Trouble;
use walkdir::{DirEntry, WalkDir};

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq)]
struct FileStamp {
    path: PathBuf,
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

type Stamp = Vec<FileStamp>;

/// One cluster's manifests.
pub struct Files {
    pub cluster: ClusterConfig,
    /// As they last were whole, with no stand-in pods.
    pub inventory: Inventory,
    pub are_valid: bool,
    paths: Vec<PathBuf>,
    read: Stamp,
    polled: Stamp,
    trouble: Trouble,
}

impl Files {
    pub fn open(cluster: ClusterConfig, paths: Vec<PathBuf>) -> Result<Self> {
        let mut files = Self {
            cluster,
            inventory: Inventory::default(),
            are_valid: true,
            paths,
            read: Stamp::new(),
            polled: Stamp::new(),
            trouble: Trouble::default(),
        };
        files.read = files.stamp();
        // No last valid version outlives a restart, so the first read is strict.
        files.inventory = files.read(None)?;
        Ok(files)
    }

    /// Reads them if they have changed and come to rest, and says whether there is a new state.
    pub fn poll(&mut self) -> bool {
        let stamp = self.stamp();
        let before = std::mem::replace(&mut self.polled, stamp);
        if self.polled == self.read || self.polled != before {
            return false;
        }
        let read = self.check_for_emptied().and_then(|()| {
            self.read.clone_from(&self.polled);
            self.read(Some(&self.inventory))
        });
        if self.stamp() != self.polled {
            return false;
        }
        self.are_valid = read.is_ok();
        match read {
            Ok(inventory) => (self.inventory, _) = (inventory, self.trouble.clear()),
            Err(why) => {
                let name = &self.cluster.name;
                (self.trouble).report(format!("{why:#}; the last state of {name} stays in force"));
            }
        }
        self.are_valid
    }

    fn read(&self, last: Option<&Inventory>) -> Result<Inventory> {
        let sources = self.paths.iter().map(|path| Source::Path(path));
        Ok(picket_export::read_cluster(&self.cluster, sources, last)?)
    }

    /// A file stays empty for as long as the `kubectl get` that is redirected into it takes.
    fn check_for_emptied(&self) -> Result<()> {
        let had_text = |path: &Path| (self.read.iter()).any(|it| it.path == path && it.length > 0);
        let mut empty = self.polled.iter().filter(|file| file.length == 0);
        if let Some(file) = empty.find(|file| had_text(&file.path)) {
            let path = file.path.display();
            bail!("{path} has become empty: fill it again, or delete it");
        }
        Ok(())
    }

    fn stamp(&self) -> Stamp {
        let is_shown = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let walks = self.paths.iter().flat_map(|path| {
            let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
            walk.into_iter().filter_entry(is_shown)
        });
        let stamp = |entry: DirEntry| {
            let is_read = entry.depth() == 0 || picket_export::is_manifest_name(entry.path());
            let file = entry.metadata().ok().filter(|m| m.is_file() && is_read)?;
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
