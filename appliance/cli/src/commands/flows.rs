//! `picket flows`

use std::io::{self, BufWriter, Write};

use picket_control::Command;
use picket_control::reports::Flow;

use crate::daemon::{DaemonOptions, FilterOptions};
use crate::exit::Exit;

/// List the flows of a running daemon, or end one
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterOptions,
    /// End the one flow that matches: its packets are dropped from now on
    #[arg(long)]
    kill: bool,
    /// With --kill, end every flow that matches
    #[arg(long, requires = "kill")]
    all: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let (filter, all, daemon) = (arguments.filter.into(), arguments.all, arguments.daemon);
    let command = match arguments.kill {
        true => Command::Kill { filter, all },
        false => Command::Flows { filter },
    };
    let mut out = BufWriter::new(io::stdout().lock());
    for flow in daemon.client()?.ask::<Flow>(command)? {
        daemon.write_line(&mut out, &flow?)?;
    }
    out.flush()?;
    Ok(Exit::Success)
}
