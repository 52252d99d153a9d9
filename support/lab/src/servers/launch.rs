//! Finds a server's program, picks its port, and waits for it to start.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};

use crate::tools::tools_folder;
use crate::{Process, wait_for};

/// The program as `.ci/tools` installed it, or else its bare name, for the `PATH` to find.
pub fn tool(name: &str) -> String {
    let installed = tools_folder().map(|tools| tools.join("bin").join(name));
    let installed = installed.filter(|path| path.is_file());
    installed.map_or(name.into(), |path| path.display().to_string())
}

/// A free loopback port. It lies below the range that the kernel gives to clients, so it is still
/// free when a server restarts.
pub fn free_port() -> Result<u16> {
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(211) % COUNT;
    let next = |_| (FIRST + (start + TAKEN.fetch_add(1, Ordering::Relaxed)) % COUNT) as u16;
    let mut ports = (0..COUNT).map(next);
    let free = ports.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
    free.context("no loopback port is free")
}

/// Waits until `process` is `ready`. If it ends instead, the error holds the end of its log.
pub fn await_ready(process: &mut Process, mut ready: impl FnMut(&Process) -> bool) -> Result<()> {
    let mut is_ready_or_gone = || process.status().is_some() || ready(process);
    // An API server takes many seconds of processor time to start, and several may start at once.
    let in_time = (0..3).any(|_| wait_for("a server", &mut is_ready_or_gone).is_ok());
    let log = process.stderr();
    let tail = &log[log.floor_char_boundary(log.len().saturating_sub(2000))..];
    ensure!(
        in_time && process.status().is_none(),
        "a server did not start:\n{tail}"
    );
    Ok(())
}
