//! `picket run`

use std::path::PathBuf;

use anyhow::Context;
use picket_daemon::{Config, Requests};

use crate::exit::Exit;

/// Filter the traffic between the ports
///
/// The ports stay closed after it ends, however it ends, until it starts again or `picket detach`
/// hands them back. SIGHUP reads the policy again, though a change applies without it.
#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
    config: PathBuf,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let requests = Requests::from_signals().context("cannot handle signals")?;
    picket_daemon::run(&Config::load(&arguments.config)?, &requests)?;
    Ok(Exit::Success)
}
