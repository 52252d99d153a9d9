//! `picket flows`

use std::io::{self, BufWriter, Write};

use picket_daemon::control::Command;
use picket_daemon::reports::Flow;

use super::Outcome;
use crate::daemon::{Selection, Target};

/// List the flows of a running daemon, or end one
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// End the one flow that matches: its packets are dropped from now on
    #[arg(long)]
    kill: bool,
    /// With --kill, end every flow that matches
    #[arg(long, requires = "kill")]
    all: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let (filter, all, target) = (arguments.selection.into(), arguments.all, arguments.target);
    let command = match arguments.kill {
        true => Command::Kill { filter, all },
        false => Command::Flows { filter },
    };
    let mut out = BufWriter::new(io::stdout().lock());
    for flow in target.client()?.ask::<Flow>(command)? {
        target.write_line(&mut out, &flow?)?;
    }
    out.flush()?;
    Ok(Outcome::Done)
}
