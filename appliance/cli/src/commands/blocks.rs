//! `picket blocks`

use picket_control::Command;
use picket_policy::Block;

use crate::blocking::{self, FleetOptions};
use crate::daemon::DaemonOptions;
use crate::exit::Exit;

/// List the blocks in force, oldest first
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    fleet: FleetOptions,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(Arguments { fleet, daemon }: Arguments) -> anyhow::Result<Exit> {
    let blocks: Vec<Block> = match fleet.open()? {
        Some(fleet) => fleet.read()?.list(),
        None => (daemon.client()?.ask(Command::Blocks)?).collect::<Result<_, _>>()?,
    };
    if blocks.is_empty() {
        log::info!("there are no blocks");
    }
    blocking::print_lines(&daemon, blocks)?;
    Ok(Exit::Success)
}
