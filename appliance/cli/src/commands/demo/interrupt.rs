//! Delays Ctrl-C until the demo has cleaned up.

use anyhow::{Result, bail};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};

pub struct Interrupt(SignalFd);

impl Interrupt {
    /// Blocks the signals that end a program until `work` has returned and dropped what it
    /// made. Call it before any other thread exists, since threads inherit the mask.
    pub fn deferred(work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
        signals.thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let result = work(&Self(SignalFd::with_flags(&signals, flags)?));
        signals.thread_unblock()?;
        result
    }

    /// Fails if one of the signals has arrived. The signal stays pending.
    pub fn check(&self) -> Result<()> {
        let Some(received) = self.0.read_signal()? else {
            return Ok(());
        };
        raise(Signal::try_from(received.ssi_signo.cast_signed())?)?;
        bail!("interrupted")
    }
}
