//! The claim on `runtime_dir`, whose socket and saved flows are one daemon's alone.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::Error;

/// How long a daemon that was just killed may keep its claim.
const PATIENCE: Duration = Duration::from_secs(2);

/// The claim lasts as long as the handle.
pub fn claim(path: &Path) -> Result<File, Error> {
    let deadline = Instant::now() + PATIENCE;
    let lock = |folder: File| loop {
        match folder.try_lock() {
            Ok(()) => return Ok(folder),
            Err(TryLockError::Error(cause)) => return Err(cause),
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
            Err(_) => return Err(io::Error::other("another picket is using it")),
        }
    };
    let claim = File::open(path).and_then(lock);
    claim.map_err(|cause| Error::RuntimeDir {
        path: path.into(),
        cause,
    })
}
