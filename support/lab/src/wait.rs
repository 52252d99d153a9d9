//! Waiting for a condition, so that nothing depends on how fast the machine is.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// How long to wait for something that must happen. It is long enough for a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);

/// Polls `done` until it holds. The error, after [`WAIT_LIMIT`], says that we waited for `what`.
pub fn wait_for(what: &str, mut done: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !done() {
        let waited = start.elapsed();
        ensure!(waited < WAIT_LIMIT, "waited {WAIT_LIMIT:?} for {what}");
        thread::sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
    Ok(())
}
