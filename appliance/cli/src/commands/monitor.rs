//! `picket monitor`

use std::io;
use std::time::SystemTime;

use anyhow::ensure;
use picket_control::Command;
use picket_control::reports::{Event, EventKind, Status, Timestamp};
use picket_engine::settings::Mode;

use crate::daemon::{DaemonOptions, FilterOptions};
use crate::exit::Exit;
use crate::time::Past;

/// Show a running daemon's verdicts as they happen, or past ones
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterOptions,
    /// Only these events: opened, dropped, audited, closed
    #[arg(long, value_name = "EVENTS", value_delimiter = ',')]
    event: Vec<EventKind>,
    /// Show the recorded events since then, such as 15m or 2027-01-05T03:00:00Z, and stop
    #[arg(long, value_name = "AGE")]
    since: Option<Past>,
    /// With --since, only the events before then
    #[arg(long, value_name = "AGE", requires = "since")]
    until: Option<Past>,
    /// With --since, go on with the events that happen
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// Stop after this many events
    #[arg(long)]
    count: Option<usize>,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    ensure!(
        !arguments.event.contains(&EventKind::Forwarded),
        "forwarded packets have no events: use `picket capture --all`"
    );
    let client = arguments.daemon.client()?;
    if client.get::<Status>(Command::Status)?.mode == Mode::Audit {
        log::warn!(
            "picket is in audit mode: what it would drop is forwarded, and shown as audited"
        );
    }
    let (filter, events) = (arguments.filter.into(), arguments.event);
    let until = arguments.until.map_or_else(SystemTime::now, |it| it.0);
    let command = match arguments.since {
        None => Command::Monitor { filter, events },
        Some(Past(since)) => Command::Events {
            filter,
            events,
            since: Timestamp(since),
            until: (!arguments.follow).then_some(Timestamp(until)),
        },
    };
    let events = match arguments.since.is_some() && !arguments.follow {
        true => client.ask::<Event>(command)?,
        false => client
            .listen(command)
            .inspect(|_| log::info!("listening"))?,
    };
    let mut out = io::stdout().lock();
    for event in events.take(arguments.count.unwrap_or(usize::MAX)) {
        arguments.daemon.write_line(&mut out, &event?)?;
    }
    Ok(Exit::Success)
}
