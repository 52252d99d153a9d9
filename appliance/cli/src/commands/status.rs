//! `picket status`

use picket_daemon::control::Command;
use picket_daemon::reports::Status;

use super::Outcome;
use crate::daemon::Target;
use crate::questions;

/// Show a running daemon's health, policy, ports and drops
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
}

pub fn run(Arguments { target }: Arguments) -> anyhow::Result<Outcome> {
    let status: Status = target.client()?.get(Command::Status)?;
    questions::print(&status, target.json)?;
    Ok(Outcome::Done)
}
