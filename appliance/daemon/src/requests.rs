//! What the outside asks of a running daemon.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use nix::sys::signal::{SigSet, Signal};
use picket_xdp::Doorbell;

/// Reaches the control thread from any other.
pub struct Requests {
    stop: AtomicBool,
    reload: AtomicBool,
    /// How many reloads have been asked for.
    pub(crate) hangups: Arc<AtomicU64>,
    pub(crate) doorbell: Doorbell,
}

impl Requests {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            stop: AtomicBool::new(false),
            reload: AtomicBool::new(false),
            hangups: Arc::default(),
            doorbell: Doorbell::new()?,
        })
    }

    /// Makes SIGHUP a reload, and SIGTERM and SIGINT a stop. Call it before starting any thread:
    /// one that exists already would still be ended by them.
    pub fn from_signals() -> io::Result<Arc<Self>> {
        let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        let requests = Arc::new(Self::new()?);
        let target = Arc::clone(&requests);
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || {
                while let Ok(signal) = signals.wait() {
                    match signal {
                        Signal::SIGHUP => target.reload(),
                        _ => target.stop(),
                    }
                }
            })?;
        Ok(requests)
    }

    pub fn stop(&self) {
        self.stop.store(true, SeqCst);
        self.doorbell.ring();
    }

    /// Reads the policy again, whether or not it seems to have changed, and reopens the flow log.
    pub fn reload(&self) {
        self.hangups.fetch_add(1, SeqCst);
        self.reload.store(true, SeqCst);
        self.doorbell.ring();
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.load(SeqCst)
    }

    pub(crate) fn take_reload(&self) -> bool {
        self.reload.swap(false, SeqCst)
    }
}
