//! Tells one of the daemon's threads to stop.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use picket_xdp::Doorbell;

/// The thread runs until this is set. It sleeps on the doorbell, so it wakes as soon as that
/// happens.
pub struct StopSignal {
    is_set: AtomicBool,
    pub doorbell: Doorbell,
}

impl StopSignal {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            is_set: AtomicBool::new(false),
            doorbell: Doorbell::new()?,
        })
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    /// Sets the signal when the guard is dropped. An early return or a panic then cannot leave a
    /// thread scope waiting for ever.
    #[must_use]
    pub fn set_on_drop(&self) -> StopGuard<'_> {
        StopGuard(self)
    }
}

pub struct StopGuard<'s>(&'s StopSignal);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.is_set.store(true, Relaxed);
        self.0.doorbell.ring();
    }
}
