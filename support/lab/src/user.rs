//! Acts as an unprivileged user, on one thread.

use anyhow::Result;
use nix::errno::Errno;

use crate::netns::on_new_thread;

/// Runs `work` as the user and group `nobody`, with no capabilities, in the caller's network namespace.
#[allow(unsafe_code)]
pub fn as_nobody<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const NOBODY: libc::c_long = 65534;
    on_new_thread(|| {
        // The C library's wrappers would change every thread of the process.
        for call in [libc::SYS_setresgid, libc::SYS_setresuid] {
            // SAFETY: both calls take three numbers.
            Errno::result(unsafe { libc::syscall(call, NOBODY, NOBODY, NOBODY) })?;
        }
        work()
    })
}
