//! `picket status`

use picket_control::Command;
use picket_control::reports::Status;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;

/// Show a running daemon's health, policy, ports and drops
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(Arguments { daemon }: Arguments) -> anyhow::Result<Exit> {
    let status: Status = daemon.client()?.get(Command::Status)?;
    output::print(&status, daemon.json)?;
    Ok(Exit::Success)
}
