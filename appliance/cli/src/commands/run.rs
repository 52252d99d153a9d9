//! `picket run`

use std::path::PathBuf;

use anyhow::Context;
use picket_daemon::{Config, Requests};

use crate::exit::Exit;

/// Filter the traffic between the ports
///
/// When it stops or crashes, the ports drop all traffic until it starts again or `picket detach`
/// returns them to the kernel. In audit mode they pass it instead. A changed policy is applied automatically; SIGHUP also reloads it,
/// and applies a changed `mode` under `[enforcement]`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
    config: PathBuf,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let requests = Requests::from_signals().context("cannot handle signals")?;
    picket_daemon::run(&arguments.config, &requests)?;
    Ok(Exit::Success)
}
