//! `picket detach`

use std::io::{self, Write};
use std::path::PathBuf;

use picket_daemon::{Config, Detached};
use picket_model::text::Plain;

use crate::exit::Exit;

/// Return ports to the kernel, which ends all filtering on them
///
/// It removes picket's XDP program and restores the settings that `picket run` changed. Stop
/// `picket run` first.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Arguments {
    /// Detach the ports of this configuration file, and the NICs beneath them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The interfaces to detach
    #[arg(value_name = "INTERFACE")]
    interfaces: Vec<String>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let interfaces = match &arguments.config {
        Some(path) => picket_daemon::interfaces_of(&Config::load(path)?)?,
        None => picket_daemon::with_members(arguments.interfaces)?,
    };
    // An error on one port must not leave the others closed, so all are tried before reporting.
    let results: Vec<_> = interfaces
        .iter()
        .map(|name| picket_daemon::detach(name))
        .collect();
    let mut last_error = None;
    for (name, result) in interfaces.iter().map(Plain).zip(results) {
        match result {
            Ok(Detached::HandedBack) => writeln!(io::stdout(), "{name}: handed back")?,
            Ok(Detached::NotAttached) => writeln!(io::stdout(), "{name}: picket was not attached")?,
            Err(error) => {
                if let Some(earlier) = last_error.replace(error) {
                    log::error!("{earlier}");
                }
            }
        }
    }
    last_error.map_or(Ok(Exit::Success), |error| Err(error.into()))
}
