//! `picket unblock`

use std::path::PathBuf;

use anyhow::{Error, Result};
use picket_control::Command;
use picket_model::Timestamp;
use picket_policy::{Block, BlockSet};

use crate::blocking::{self, FleetOptions};
use crate::daemon::DaemonOptions;
use crate::exit::Exit;

/// Lift blocks, and list those that were lifted
///
/// New connections pass again. Those that a block has cut stay cut.
#[derive(clap::Args)]
pub struct Arguments {
    /// A block's id, or its END as it was blocked
    #[arg(value_name = "ID", required_unless_present_any = ["all", "from_file"])]
    names: Vec<String>,
    /// Lift the blocks of the addresses in this file
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
    /// Lift every block
    #[arg(long, conflicts_with_all = ["names", "from_file"])]
    all: bool,
    #[command(flatten)]
    fleet: FleetOptions,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let mut names = arguments.names;
    if let Some(path) = &arguments.from_file {
        names.extend(blocking::read_ends(path)?.iter().map(ToString::to_string));
    }
    let names = (!arguments.all).then_some(names);
    let lifted: Vec<Block> = match arguments.fleet.open()? {
        Some(fleet) => fleet.edit(|set| lift_for_fleet(set, names.as_deref()))?,
        None => {
            let lifted = arguments.daemon.client()?.send(Command::Unblock, &names)?;
            let lifted: Vec<Block> = lifted.collect::<Result<_, _>>()?;
            if lifted.iter().any(|block| block.terms.fleet) {
                log::warn!("the rest of the fleet stays blocked until `picket unblock --fleet`");
            }
            lifted
        }
    };
    log::info!("blocks lifted: {}", lifted.len());
    blocking::print_lines(&arguments.daemon, lifted)?;
    Ok(Exit::Success)
}

/// Boxes keep a block that NATS has lost, so an id is lifted even if the list lacks it.
fn lift_for_fleet(set: &mut BlockSet, names: Option<&[String]>) -> Result<Vec<Block>> {
    let (now, listed) = (Timestamp::now(), set.list());
    let is_lost = |name: &String| Block::is_id(name) && listed.iter().all(|it| it.id != name);
    let (lost, known): (Vec<_>, Vec<_>) = names.into_iter().flatten().cloned().partition(is_lost);
    for id in &lost {
        log::warn!("the fleet's list has no block {id}; any box that has it will lift it");
    }
    set.remove_ids(lost.into_iter().map(Into::into), now);
    (set.remove(names.map(|_| &known[..]), now)).map_err(Error::msg)
}
