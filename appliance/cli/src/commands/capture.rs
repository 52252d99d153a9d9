//! `picket capture`

use std::fs::OpenOptions;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, ensure};
use picket_analysis::replay::DropWriter;
use picket_control::Command;
use picket_control::reports::Event;

use crate::daemon::{DaemonOptions, FilterOptions};
use crate::exit::Exit;

/// Write the packets that a running daemon drops, or all packets, as pcapng, each with its reason
///
/// It keeps the first 512 bytes of each packet. In audit mode it writes the packets that would
/// have been dropped.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterOptions,
    /// The file to write, or - for standard output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Write forwarded packets too. A filter then matches both directions of a connection
    #[arg(long)]
    all: bool,
    /// Stop after this many packets
    #[arg(long)]
    count: Option<usize>,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let (daemon, is_piped) = (arguments.daemon, arguments.out == Path::new("-"));
    ensure!(
        !is_piped || !(daemon.json || io::stdout().is_terminal()),
        "the capture needs standard output to itself: pipe it, without --json, or name a file"
    );
    let (filter, all) = (arguments.filter.into(), arguments.all);
    let events = (daemon.client()?).listen::<Event>(Command::Capture { filter, all })?;
    let mut file = DropWriter::live(BufWriter::new(open(&arguments.out, is_piped)?))?;
    log::info!("listening");
    let mut left = arguments.count.unwrap_or(usize::MAX);
    for event in events {
        let mut event = event?;
        let Some(frame) = event.frame.take() else {
            log::warn!("packets missed: {}", event.count.unwrap_or_default());
            continue;
        };
        let time = event.time.0.duration_since(UNIX_EPOCH).unwrap_or_default();
        let comment = format!("{} {}", event.event, event.why());
        file.write_frame(time, &frame.bytes, frame.length, &comment)?;
        if !is_piped {
            daemon.write_line(&mut io::stdout(), &event)?;
        }
        left = left.saturating_sub(1);
        if left == 0 {
            break;
        }
    }
    Ok(Exit::Success)
}

fn open(path: &Path, is_piped: bool) -> anyhow::Result<Box<dyn Write>> {
    if is_piped {
        return Ok(Box::new(io::stdout()));
    }
    // Only the owner may read the file, since packets hold other people's data.
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    let file = options.open(path);
    Ok(Box::new(file.with_context(|| {
        format!("cannot write {}", path.display())
    })?))
}
