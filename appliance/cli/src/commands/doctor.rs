//! `picket doctor`

use std::path::{Path, PathBuf};

use picket_daemon::Config;

use crate::exit::Exit;
use crate::output;

/// Check that this machine and its ports suit picket, and print a fix for each problem
///
/// It changes nothing, and can be used while `picket run` is running. It exits with status 1 if it
/// finds a fault.
#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration whose ports and cores to check [default: /etc/picket/picket.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    // A default file that exists but cannot be read is an error, not a reason to skip checks.
    let default =
        Some(Path::new(Config::DEFAULT_PATH)).filter(|path| path.try_exists().unwrap_or(true));
    let config = arguments
        .config
        .as_deref()
        .or(default)
        .map(Config::load)
        .transpose()?;
    let report = picket_daemon::doctor::examine(config.as_ref());
    output::print(&report, arguments.json)?;
    Ok(Exit::found_if(report.has_faults()))
}
