//! Telling one of the daemon's threads to finish.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use picket_xdp::Doorbell;

/// A thread works while its shift lasts, and sleeps on the doorbell so that it sees the end at once.
pub struct Shift {
    over: AtomicBool,
    pub doorbell: Doorbell,
}

impl Shift {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            over: AtomicBool::new(false),
            doorbell: Doorbell::new()?,
        })
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    /// Ends the shift however its holder leaves, so that a scope waiting for the thread can end too.
    #[must_use]
    pub fn end_on_drop(&self) -> Ending<'_> {
        Ending(self)
    }
}

pub struct Ending<'s>(&'s Shift);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, Relaxed);
        self.0.doorbell.ring();
    }
}
