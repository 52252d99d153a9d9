//! Requests to stop or reload, from signals or from the caller of [`run`](crate::run).

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use nix::sys::signal::{SigSet, Signal};
use picket_xdp::Doorbell;

/// Any thread may make a request. The reload thread carries it out.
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

    /// Turns SIGHUP into a reload, and SIGTERM and SIGINT into a stop. Call it before starting any
    /// thread: an existing thread does not block them, so they would end the process.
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

    /// Reads the policy and the enforcement mode again, and reopens the flow log.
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
