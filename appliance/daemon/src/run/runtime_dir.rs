//! Locks `runtime_dir`, since two daemons must not share a control socket or saved flows.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::Error;

/// How long to wait for a daemon that was just killed to release the lock.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// The lock is held until the file is dropped.
pub fn lock(path: &Path) -> Result<File, Error> {
    let deadline = Instant::now() + LOCK_WAIT;
    let acquire = |folder: File| loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
            Err(_) => return Err(io::Error::other("another picket is using it")),
        }
    };
    let locked = File::open(path).and_then(acquire);
    locked.map_err(|cause| Error::RuntimeDir {
        path: path.into(),
        cause,
    })
}
