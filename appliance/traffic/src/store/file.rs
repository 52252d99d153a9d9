//! The database's file, which cannot grow past its limit.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redb::{BackendError, StorageBackend};

#[derive(Debug)]
pub struct BoundedFile {
    file: File,
    /// The database keeps another handle, to change it.
    limit: Arc<AtomicU64>,
}

impl BoundedFile {
    /// Waits for the store of an earlier daemon to finish its last write.
    pub fn open(path: &Path, limit: Arc<AtomicU64>) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o640);
        let file = options.open(path)?;
        file.lock()?;
        Ok(Self { file, limit })
    }
}

impl StorageBackend for BoundedFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        if len > self.limit.load(Relaxed) && len > self.len()? {
            let message = "the file has reached `max_megabytes` under [traffic]";
            return Err(io::Error::new(ErrorKind::FileTooLarge, message).into());
        }
        Ok(self.file.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.file.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.file.write_all_at(data, offset)?)
    }
}
