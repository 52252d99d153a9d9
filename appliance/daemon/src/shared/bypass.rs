//! Whether the ports fail open, as the links thread publishes it to the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use arc_swap::ArcSwapOption;

#[derive(Default)]
pub struct BypassStatus {
    is_open: AtomicBool,
    problem: ArcSwapOption<String>,
}

impl BypassStatus {
    /// True if any port may fail open.
    pub fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    /// Why the ports do not fail as they should.
    pub fn problem(&self) -> Option<String> {
        self.problem.load().as_deref().cloned()
    }

    /// Publishes the state, and logs what is new in it.
    pub fn set(&self, is_open: bool, problem: Option<String>) {
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem()) {
            log::error!("{problem}");
        }
        self.problem.store(problem.map(Arc::new));
        match (self.is_open.swap(is_open, SeqCst), is_open) {
            (false, true) => {
                log::info!("the ports fail open: if picket stops, the kernel passes all traffic")
            }
            (true, false) => log::info!("the ports fail closed: if picket stops, nothing passes"),
            _ => {}
        }
    }
}
