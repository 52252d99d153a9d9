//! `picket monitor`

use std::io;

use picket_control::Command;
use picket_control::reports::{Event, EventKind, Status};
use picket_engine::settings::Mode;

use crate::daemon::{DaemonOptions, FilterOptions};
use crate::exit::Exit;

/// Show a running daemon's verdicts as they happen
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterOptions,
    /// Only these events: opened, dropped, audited, closed
    #[arg(long, value_name = "EVENTS", value_delimiter = ',')]
    event: Vec<EventKind>,
    /// Stop after this many events
    #[arg(long)]
    count: Option<usize>,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let client = arguments.daemon.client()?;
    if client.get::<Status>(Command::Status)?.mode == Mode::Audit {
        log::warn!(
            "picket is in audit mode: what it would drop is forwarded, and shown as audited"
        );
    }
    let events = client.listen::<Event>(Command::Monitor {
        filter: arguments.filter.into(),
        events: arguments.event,
    })?;
    log::info!("listening");
    let mut out = io::stdout().lock();
    for event in events.take(arguments.count.unwrap_or(usize::MAX)) {
        arguments.daemon.write_line(&mut out, &event?)?;
    }
    Ok(Exit::Success)
}
