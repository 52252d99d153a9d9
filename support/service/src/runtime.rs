//! Runs async code, and reports readiness, liveness and shutdown to systemd.
//!
//! Every runtime has one thread. Work that must not delay other work gets a thread of its own from
//! [`spawn_thread`]. Futures are boxed before they reach tokio, so that its generic task code is
//! compiled once and not for every caller.

use std::convert::Infallible;
use std::pin::Pin;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{BoxFuture, LocalBoxFuture};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

fn new_runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn drive(runtime: Runtime, work: Pin<&mut dyn Future<Output = ()>>) {
    runtime.block_on(work);
    // A DNS lookup that hangs must not delay the exit.
    runtime.shutdown_background();
}

/// Runs `work` to completion on the calling thread.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut result = None;
    let store = async { result = Some(work.await) };
    drive(new_runtime()?, Box::pin(store).as_mut());
    result.expect("the future has completed")
}

/// Runs `task` in the background on the current thread's runtime.
pub fn spawn(task: BoxFuture<'static, ()>) {
    tokio::spawn(task);
}

/// Runs `work` on a new thread for as long as the process lives. It may block that thread.
pub fn spawn_thread(
    name: &str,
    work: impl AsyncFnOnce() -> Infallible + Send + 'static,
) -> Result<()> {
    let start = || Box::pin(async { _ = work().await }) as LocalBoxFuture<'_, ()>;
    spawn_boxed(name, Box::new(start))
}

fn spawn_boxed(
    name: &str,
    start: Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>,
) -> Result<()> {
    let runtime = new_runtime()?;
    let thread = thread::Builder::new().name(name.into());
    let started = thread.spawn(move || drive(runtime, start().as_mut()));
    started.map(drop).context("cannot start a thread")
}

/// Like [`block_on`], but also returns on SIGTERM or SIGINT. The systemd watchdog is notified only
/// while `work` yields, so it fires if `work` hangs.
pub fn run(work: impl Future<Output = Result<()>>) -> Result<()> {
    run_boxed(Box::pin(work))
}

fn run_boxed(work: LocalBoxFuture<'_, Result<()>>) -> Result<()> {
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
