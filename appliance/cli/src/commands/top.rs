//! `picket top`

use picket_control::Command;
use picket_control::reports::Top;

use crate::daemon::{DaemonOptions, FilterOptions};
use crate::exit::Exit;
use crate::output;

/// Show the busiest paths through a running daemon, and its most used rules
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterOptions,
    /// How long to measure
    #[arg(long, default_value_t = 1)]
    seconds: u64,
    /// How many paths and rules to show
    #[arg(long, default_value_t = 10)]
    limit: usize,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let top: Top = arguments.daemon.client()?.get(Command::Top {
        filter: arguments.filter.into(),
        seconds: arguments.seconds,
        limit: arguments.limit,
    })?;
    output::print(&top, arguments.daemon.json)?;
    Ok(Exit::Success)
}
