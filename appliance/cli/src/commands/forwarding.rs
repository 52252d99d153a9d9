//! `picket forwarding`

use std::io::{self, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use picket_control::reports::{Role, Status};
use picket_control::{Client, ClientError, Command, SOCKET_NAME};
use picket_daemon::Config;
use picket_model::text::Plain;

use crate::exit::Exit;

const POLL: Duration = Duration::from_millis(100);
/// How often an answer that has not changed is repeated.
const REPEAT: Duration = Duration::from_secs(1);
/// A daemon that does not answer in this time counts as hung. One that has ended is noticed at once.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Say whether this box forwards, so that a routing daemon announces routes only then
///
/// It prints `yes:` or `no:` and the reason, and exits with status 0 for yes and 1 for no. A box
/// forwards while picket is ready and is no standby, or while the kernel does so in audit mode.
#[derive(clap::Args)]
pub struct Arguments {
    /// The daemon's configuration file
    #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
    config: PathBuf,
    /// Keep running, and print the answer when it changes and every second
    #[arg(long)]
    watch: bool,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let config = Config::load(&arguments.config)?;
    let client = Client {
        socket: config.runtime_dir.join(SOCKET_NAME),
    };
    let mut printed: Option<(bool, Instant)> = None;
    loop {
        let status = client.begin::<Status>(Command::Status, TIMEOUT);
        let (forwards, why) = match (status, printed) {
            // The daemon is alive, and has too many clients.
            (Err(ClientError::Refused(why)), Some((before, _))) => (before, why),
            (status, _) => judge(&config, status.map(|(status, _)| status)),
        };
        if printed.is_none_or(|(before, then)| before != forwards || then.elapsed() >= REPEAT) {
            let answer = if forwards { "yes" } else { "no" };
            writeln!(io::stdout(), "{answer}: {}", Plain(&why))?;
            printed = Some((forwards, Instant::now()));
        }
        if !arguments.watch {
            return Ok(Exit::found_if(!forwards));
        }
        thread::sleep(POLL);
    }
}

fn judge(config: &Config, status: Result<Status, ClientError>) -> (bool, String) {
    let why_not = match status {
        Ok(status)
            if status
                .pair
                .as_ref()
                .is_some_and(|pair| pair.role != Role::Active) =>
        {
            "this box is the standby".into()
        }
        Ok(status) if status.ready => return (true, "picket is ready".into()),
        Ok(status) => status.problems.into_iter().next().unwrap_or_default(),
        Err(error) => error.to_string(),
    };
    // In a pair, the other box takes over.
    match !config.paired && picket_daemon::passes_in_kernel(config) {
        true => (
            true,
            "the kernel forwards, since the box is in audit mode".into(),
        ),
        false => (false, why_not),
    }
}
