//! `picket guard`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use picket_daemon::{Config, Guarded};
use picket_model::text::Plain;

use crate::exit::Exit;

/// Close the ports until picket runs
///
/// picket-guard.service runs this at boot, before the network comes up. It needs no policy. In audit
/// mode the kernel passes the ports' traffic instead. `picket detach` undoes it.
#[derive(clap::Args)]
pub struct Arguments {
    /// The daemon's configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
    config: PathBuf,
    /// How long to wait for the cards of a wire to appear
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    wait: Duration,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let config = Config::load(&arguments.config).or_else(|error| {
        let Some(salvaged) = picket_daemon::salvage(&arguments.config) else {
            return Err(error);
        };
        log::warn!("closing the ports although picket will not start: {error}");
        Ok(salvaged.config)
    })?;
    let mut failed = Vec::new();
    for (name, result) in picket_daemon::guard(&config, arguments.wait) {
        let state = match result {
            Ok(Guarded::Closed) => "closed",
            Ok(Guarded::Open) => "open, since the box is in audit mode",
            Ok(Guarded::Missing) => "does not exist yet, and will be closed when it does",
            Ok(Guarded::InUse) => "left to the picket that is running",
            Err(error) => {
                log::error!("{error}");
                failed.push(name);
                continue;
            }
        };
        writeln!(io::stdout(), "{}: {state}", Plain(name))?;
    }
    ensure!(
        failed.is_empty(),
        "not guarded: {}",
        Plain(&failed.join(", "))
    );
    Ok(Exit::Success)
}
