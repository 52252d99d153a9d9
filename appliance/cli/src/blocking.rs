//! What `block`, `blocks` and `unblock` have in common.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{Uid, User};
use picket_fleet::{Config, FleetBlocks};
use picket_model::Timestamp;
use picket_model::text::{self, Plain};
use picket_policy::{Block, BlockRequest, MAX_BLOCKS, Target};
use serde::Serialize;

use crate::daemon::DaemonOptions;

const MAX_LIST_BYTES: u64 = 16 << 20;

#[derive(clap::Args)]
pub struct FleetOptions {
    /// Use the blocks of the whole fleet. Run it where the exporter's signing key is
    #[arg(long)]
    fleet: bool,
    /// The fleet's configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH, requires = "fleet")]
    fleet_config: PathBuf,
}

impl FleetOptions {
    /// `None` without `--fleet`.
    pub fn open(&self) -> Result<Option<FleetBlocks>> {
        let open = || {
            let blocks = FleetBlocks::new(Config::load(&self.fleet_config)?);
            blocks.with_context(|| self.fleet_config.display().to_string())
        };
        self.fleet.then(open).transpose()
    }
}

/// Reads one end a line. A comment starts with `#` or `;`, as in the usual lists of bad addresses.
pub fn read_ends(path: &Path) -> Result<Vec<Target>> {
    let file = match path == Path::new("-") {
        true => Path::new("/dev/stdin"),
        false => path,
    };
    let text = text::read(file, MAX_LIST_BYTES)?;
    let mut ends = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let line = line.split(['#', ';']).next().unwrap_or_default();
        for word in line
            .split([',', ' ', '\t', '\r'])
            .filter(|it| !it.is_empty())
        {
            let bad = |why| anyhow!("{}:{number}: `{}`: {why}", path.display(), Plain(word));
            ends.push(word.parse().map_err(bad)?);
        }
        ensure!(
            ends.len() <= MAX_BLOCKS,
            "{} lists more than {MAX_BLOCKS} ends, the limit",
            path.display()
        );
    }
    ensure!(!ends.is_empty(), "{} lists no address", path.display());
    Ok(ends)
}

/// The blocks for `request`, set by this process's user.
pub fn own_blocks(request: &BlockRequest) -> Result<Vec<Block>> {
    let uid = Uid::effective();
    let user = User::from_uid(uid).ok().flatten();
    let name = user.map_or_else(|| format!("uid {uid}"), |user| user.name);
    let blocks = request.blocks(name.into(), Timestamp::now());
    blocks.map_err(anyhow::Error::msg)
}

/// Prints a line for each item. A closed pipe, as after `| head`, is not an error.
pub fn print_lines(
    daemon: &DaemonOptions,
    items: impl IntoIterator<Item: Display + Serialize>,
) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = (items.into_iter()).try_for_each(|item| daemon.write_line(&mut out, &item));
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
