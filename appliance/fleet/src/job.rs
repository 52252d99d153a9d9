//! Work that goes on for as long as the process does.
//!
//! Each job has a thread, a runtime and a NATS connection of its own. It may therefore block on a
//! file or on the daemon, and a large copy cannot hold up a lease.

use std::convert::Infallible;
use std::thread;

use anyhow::{Context, Result};

pub fn start(name: &str, job: impl AsyncFnOnce() -> Infallible + Send + 'static) -> Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let thread = thread::Builder::new().name(name.into());
    let started = thread.spawn(move || runtime.block_on(job()));
    started.map(drop).context("cannot start a thread")
}
