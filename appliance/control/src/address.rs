//! Where the control socket is.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The daemon's `runtime_dir`, unless its configuration names another.
pub const DEFAULT_RUNTIME_DIR: &str = "/run/picket";

/// The socket's name in `runtime_dir`.
pub const SOCKET_NAME: &str = "control.sock";

/// The longest path that a socket address holds.
const MAX_PATH: usize = 107;

/// Calls `with` on `path`. A path that is too long for a socket address is replaced by a short one
/// through `/proc/self/fd`.
pub fn with_short_path<T>(path: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > MAX_PATH => {
            let folder = File::open(folder)?;
            with(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => with(path),
    }
}
