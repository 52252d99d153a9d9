//! `picket top`

use picket_daemon::control::Command;
use picket_daemon::reports::Top;

use super::Outcome;
use crate::daemon::{Selection, Target};
use crate::questions;

/// Show the busiest paths through a running daemon, and its most used rules
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// How long to measure
    #[arg(long, default_value_t = 1)]
    seconds: u64,
    /// How many paths and rules to show
    #[arg(long, default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let top: Top = arguments.target.client()?.get(Command::Top {
        filter: arguments.selection.into(),
        seconds: arguments.seconds,
        limit: arguments.limit,
    })?;
    questions::print(&top, arguments.target.json)?;
    Ok(Outcome::Done)
}
