//! `picket doctor`

use std::path::{Path, PathBuf};

use picket_daemon::{Config, doctor};

use crate::exit::Exit;
use crate::output;

/// Check that this machine and its ports suit picket, and print a fix for each problem
///
/// Without --loopback it changes nothing, and can be used while `picket run` is running. It exits with status 1 if it
/// finds a fault.
#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration whose ports and cores to check [default: /etc/picket/picket.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Send frames of every size between two ports that a cable joins, and report loss, corruption
    /// and the rate. It takes the ports over for the test, so picket must not be running on them
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    loopback: Vec<String>,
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
    let report = match &arguments.loopback[..] {
        [one, other] => doctor::test_loopback([one, other], config.as_ref())?,
        _ => doctor::examine(config.as_ref()),
    };
    output::print(&report, arguments.json)?;
    Ok(Exit::found_if(report.has_faults()))
}
