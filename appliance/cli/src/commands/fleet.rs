//! `picket fleet`

use std::path::PathBuf;

use picket_fleet::{Config, Roster};

use crate::exit::Exit;
use crate::output;

/// List a fleet's boxes, each with its revision, role and health
///
/// It exits with status 1 if any box has a problem or has stopped reporting.
#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet's configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
    config: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { config, json }: Arguments) -> anyhow::Result<Exit> {
    let roster = Roster::read(&Config::load(&config)?)?;
    output::print(&roster, json)?;
    Ok(Exit::found_if(!roster.is_healthy()))
}
