//! `picket sync`

use std::path::PathBuf;

use anyhow::Context;
use picket_fleet::Config;

use crate::exit::Exit;

/// On a box: follow a fleet's policy, and share flows with the other box of a pair
///
/// It runs beside `picket run`, without privileges, and is the box's only link to NATS.
#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet's configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
    config: PathBuf,
}

pub fn run(Arguments { config }: Arguments) -> anyhow::Result<Exit> {
    picket_fleet::sync(Config::load(&config)?).with_context(|| config.display().to_string())?;
    Ok(Exit::Success)
}
