//! `picket traffic`

use std::io::{self, BufWriter, Write};

use picket_control::Command;
use picket_traffic::{Context, Traffic};

use crate::daemon::{DaemonOptions, FilterOptions};
use crate::exit::Exit;
use crate::output;
use crate::time::Past;

/// Show what has crossed the border and what was denied, by workload and port
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterOptions,
    /// Only traffic since then, such as 7d or 2027-01-05T03:00:00Z [default: the whole record]
    #[arg(long, value_name = "AGE")]
    since: Option<Past>,
    /// Print a self-contained web page, with a map of who talks to whom
    #[arg(long, conflicts_with = "json")]
    html: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let items = arguments.daemon.client()?.ask(Command::Traffic {
        filter: arguments.filter.into(),
        since: Past::or_ever(arguments.since),
    })?;
    let mut traffic: Traffic = items.collect::<Result<_, _>>()?;
    (traffic.rows.iter_mut()).for_each(|row| row.context = Context::default());
    for warning in traffic.coverage.warnings() {
        log::warn!("{warning}");
    }
    if arguments.html {
        let mut out = BufWriter::new(io::stdout().lock());
        traffic.write_html(&mut out)?;
        out.flush()?;
    } else {
        output::print(&traffic, arguments.daemon.json)?;
    }
    Ok(Exit::Success)
}
