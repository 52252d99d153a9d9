//! Locks `runtime_dir`, since two daemons must not share a control socket or saved flows.
//!
//! Anyone who can open a file or a folder can lock it. So the lock is on a file that only the
//! folder's owner and root can open.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use picket_control::{SOCKET_NAME, with_short_path};

use crate::Error;

/// How long to wait for a daemon that was just killed to release the lock.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// The lock is held until the file is dropped.
pub fn lock(folder: &Path) -> Result<File, Error> {
    let deadline = Instant::now() + LOCK_WAIT;
    let acquire = |file: File| loop {
        match file.try_lock() {
            Ok(()) if !has_listener(folder) => return Ok(file),
            Err(TryLockError::Error(cause)) => return Err(cause),
            _ if Instant::now() < deadline => thread::sleep(Duration::from_millis(2)),
            _ => return Err(io::Error::other("another picket is using it")),
        }
    };
    open_lock_file(folder)
        .and_then(acquire)
        .map_err(|cause| Error::RuntimeDir {
            path: folder.into(),
            cause,
        })
}

fn open_lock_file(folder: &Path) -> io::Result<File> {
    let (path, mut options) = (folder.join("lock"), File::options());
    options.write(true).mode(0o600);
    match options.clone().create_new(true).open(&path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => options.open(&path),
        created => {
            // After a run as root, the service's user must still be able to open it. Any other
            // user is not permitted to give the file away, and need not.
            let file = created?;
            let _ = fchown(&file, Some(fs::metadata(folder)?.uid()), None);
            Ok(file)
        }
    }
}

/// Finds a daemon that does not hold the lock file: it is of an earlier release, or the file was
/// deleted.
fn has_listener(folder: &Path) -> bool {
    with_short_path(&folder.join(SOCKET_NAME), |path| UnixStream::connect(path)).is_ok()
}
