//! `picket traffic-store`, which only the daemon runs.

use std::path::PathBuf;
use std::{fs, io};

use nix::sys::signal::{SigSet, Signal};

use crate::exit::Exit;

/// Keep a daemon's traffic record
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    file: PathBuf,
}

pub fn run(Arguments { file }: Arguments) -> anyhow::Result<Exit> {
    // A signal for the whole service must not end it before the daemon's last write.
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    // The daemon is protected from the OOM killer, and this process should not inherit that.
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    picket_traffic::serve(&file, io::stdin().lock(), io::stdout().lock())?;
    Ok(Exit::Success)
}
