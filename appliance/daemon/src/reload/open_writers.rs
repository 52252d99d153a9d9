//! Detects whether a file is open for writing: the kernel then refuses a read lease on it.

#![allow(unsafe_code, reason = "no safe wrapper offers leases")]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::statfs::fstatfs;

const F_SETSIG: libc::c_int = 10;

/// NFS, CIFS and SMB2, which also refuse a lease when their server has granted none.
const NETWORK_FILESYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

/// `None` if the kernel cannot be asked, as for another user's file without CAP_LEASE.
pub fn has_writer(path: &Path) -> Option<bool> {
    let file = File::open(path).ok()?;
    if NETWORK_FILESYSTEMS.contains(&(fstatfs(&file).ok()?.filesystem_type().0 as u32)) {
        return None;
    }
    let fcntl = |command, value: libc::c_int| {
        // SAFETY: these commands take a number, and the descriptor is open.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })
    };
    // A writer that opens the file before `file` closes sends us a signal. The default, SIGIO, is
    // fatal.
    fcntl(F_SETSIG, libc::SIGURG).ok()?;
    match fcntl(libc::F_SETLEASE, libc::F_RDLCK) {
        Ok(_) => Some(false),
        Err(Errno::EAGAIN) => Some(true),
        Err(_) => None,
    }
}
