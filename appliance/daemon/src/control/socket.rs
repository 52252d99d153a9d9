//! The socket's file, which only its owner and group can use.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::sys::socket::{self as sys, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

use super::SOCKET_NAME;
use crate::Error;

/// The longest path that a socket address holds.
const MAX_PATH: usize = 107;

/// Calls `with` on `path`, or on another name for it if it is too long for a socket address.
pub fn addressing<T>(path: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > MAX_PATH => {
            let folder = File::open(folder)?;
            with(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => with(path),
    }
}

/// Dropping it removes the file.
pub struct Socket {
    pub listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// The caller has claimed `runtime_dir`, so any socket there is a dead daemon's.
    pub fn listen(runtime_dir: &Path) -> Result<Self, Error> {
        let path = runtime_dir.join(SOCKET_NAME);
        // If it could not be removed, binding says so.
        let _ = fs::remove_file(&path);
        let listener = addressing(&path, |path| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = sys::socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            sys::bind(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
            // Nobody can connect before it listens, whatever the umask allowed.
            fs::set_permissions(path, Permissions::from_mode(0o660))?;
            sys::listen(&socket, Backlog::MAXCONN)?;
            Ok(socket.into())
        });
        match listener {
            Ok(listener) => Ok(Self { listener, path }),
            Err(cause) => Err(Error::RuntimeDir { path, cause }),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
