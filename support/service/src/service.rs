//! What a long-running command owes its supervisor: readiness, signs of life, and a clean stop.

use std::time::Duration;

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

/// Runs `work` on the calling thread, which it may block: its tasks have threads of their own.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// As [`block_on`], until SIGTERM or SIGINT. The watchdog is fed only while `work` yields.
pub fn run(work: impl Future<Output = Result<()>>) -> Result<()> {
    block_on(async {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        let mut terminate = listen(SignalKind::terminate())?;
        let mut interrupt = listen(SignalKind::interrupt())?;
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = feed_watchdog() => {}
            result = work => return result,
        }
        notify(NotifyState::Stopping);
        Ok(())
    })
}

pub fn ready() {
    notify(NotifyState::Ready);
}

async fn feed_watchdog() {
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return std::future::pending().await;
    };
    loop {
        notify(NotifyState::Watchdog);
        tokio::time::sleep((timeout / 4).max(Duration::from_millis(10))).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(why) = sd_notify::notify(&[state]) {
        log::warn!("cannot notify the service manager: {why}");
    }
}
