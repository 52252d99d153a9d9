//! Reads a cluster from manifest files, and reads it again when they change.
//!
//! The files are polled, which detects swapped symbolic links and works on any file system. A file
//! that is still being written may parse, yet lack its last policy. So the files are read only
//! after they have been unchanged for one interval, and the result is discarded if they change
//! during the read.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use picket_export::{ClusterConfig, Inventory, Source};
use picket_service::logging::RepeatedError;

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long after a rollback unchanged files are tried again.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq)]
struct FileStamp {
    path: PathBuf,
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

type Stamp = Vec<FileStamp>;

/// One cluster's manifests.
pub struct FileSource {
    pub cluster: ClusterConfig,
    /// The last valid contents, without stand-in pods.
    pub inventory: Inventory,
    pub are_valid: bool,
    /// The contents that were last exported, if `inventory` has changed since.
    exported: Option<Inventory>,
    /// Set by a rollback, until the files are read again.
    retry_at: Option<Instant>,
    paths: Vec<PathBuf>,
    read: Stamp,
    polled: Stamp,
    last_error: RepeatedError,
}

impl FileSource {
    pub fn open(cluster: ClusterConfig, paths: Vec<PathBuf>) -> Result<Self> {
        let mut files = Self {
            cluster,
            inventory: Inventory::default(),
            are_valid: true,
            exported: None,
            retry_at: None,
            paths,
            read: Stamp::new(),
            polled: Stamp::new(),
            last_error: RepeatedError::default(),
        };
        files.read = files.stamp();
        // After a restart there is no last valid version to keep, so any invalid object is an
        // error.
        files.inventory = files.read(None)?;
        Ok(files)
    }

    /// Reads the files if they have changed and are stable. Returns whether there is a new state.
    pub fn poll(&mut self) -> bool {
        let stamp = self.stamp();
        let before = std::mem::replace(&mut self.polled, stamp);
        let is_due =
            self.polled != self.read || self.retry_at.is_some_and(|at| at <= Instant::now());
        if !is_due || self.polled != before {
            return false;
        }
        self.read.clone_from(&self.polled);
        let read = self.read(Some(&self.inventory));
        if self.stamp() != self.polled {
            return false;
        }
        (self.are_valid, self.retry_at) = (read.is_ok(), None);
        match read {
            Ok(inventory) => {
                let earlier = std::mem::replace(&mut self.inventory, inventory);
                self.exported.get_or_insert(earlier);
                self.last_error.clear();
            }
            Err(why) => {
                let name = &self.cluster.name;
                (self.last_error)
                    .report(format!("{why:#}; the last state of {name} stays in force"));
            }
        }
        self.are_valid
    }

    /// The size of the files, if they have changed since they were last exported.
    pub fn changed_bytes(&self) -> Option<usize> {
        let bytes = self.read.iter().map(|file| file.length as usize);
        self.exported.is_some().then(|| bytes.sum())
    }

    pub fn mark_exported(&mut self) {
        self.exported = None;
    }

    /// Returns to the contents that were last exported.
    pub fn roll_back(&mut self) {
        if let Some(exported) = self.exported.take() {
            (self.inventory, self.retry_at) = (exported, Some(Instant::now() + RETRY));
        }
    }

    pub fn awaits_retry(&self) -> bool {
        self.retry_at.is_some()
    }

    fn read(&self, last: Option<&Inventory>) -> Result<Inventory> {
        let sources = self.paths.iter().map(|path| Source::Path(path));
        Ok(picket_export::read_cluster(&self.cluster, sources, last)?)
    }

    fn stamp(&self) -> Stamp {
        // If a folder cannot be listed, its stamp changes and the read reports the error.
        let files = (self.paths.iter()).flat_map(|path| picket_export::manifest_files(path));
        let stamp = |path: PathBuf| {
            let file = path.metadata().ok()?;
            Some(FileStamp {
                path,
                inode: file.ino(),
                length: file.len(),
                changed: (file.ctime(), file.ctime_nsec()),
            })
        };
        files.flatten().filter_map(stamp).collect()
    }
}
