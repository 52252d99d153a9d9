//! The socket's file, which only its owner and group can use.

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use nix::sys::socket::{self as sys, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use picket_control::{SOCKET_NAME, with_short_path};

use crate::Error;

/// Dropping it removes the file.
pub struct Socket {
    pub listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    /// The caller has locked `runtime_dir`, so any socket there was left by a dead daemon.
    pub fn listen(runtime_dir: &Path) -> Result<Self, Error> {
        let path = runtime_dir.join(SOCKET_NAME);
        // If it could not be removed, binding says so.
        let _ = fs::remove_file(&path);
        let listener = with_short_path(&path, |path| {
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

    /// Call this once the AF_XDP sockets exist. The kernel closes a killed process's files from the
    /// highest number down, and waits for an RCU grace period at each of those. Clients would hear
    /// of the death only after that, a second late with 64 queues.
    pub fn close_first_on_exit(&mut self) {
        if let Ok(renumbered) = self.listener.try_clone() {
            self.listener = renumbered;
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
