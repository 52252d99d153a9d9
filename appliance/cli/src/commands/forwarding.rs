//! `picket forwarding`

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use picket_control::reports::{Role, Status};
use picket_control::{Client, ClientError, Command, SOCKET_NAME};
use picket_daemon::{Config, STARTING, passes_in_kernel};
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
    // From the end of one daemon until the next is ready, the traffic is the kernel's. A daemon
    // that hangs after that keeps the traffic, even in audit mode.
    let mut is_left_to_kernel = false;
    loop {
        let asked = Instant::now();
        let status = client.begin::<Status>(Command::Status, TIMEOUT);
        let is_silent = status.is_err() && asked.elapsed() >= TIMEOUT;
        is_left_to_kernel = match &status {
            Ok((status, _)) => {
                let is_starting = status.problems.first().is_some_and(|why| why == STARTING);
                !status.ready && (is_left_to_kernel || is_starting)
            }
            Err(ClientError::Connect { cause, .. }) => cause.kind() != ErrorKind::PermissionDenied,
            Err(ClientError::HungUp) if !is_silent => true,
            Err(_) => is_left_to_kernel,
        };
        let (forwards, why) = match (status, printed) {
            // The daemon is alive, and has too many clients.
            (Err(ClientError::Refused(why)), Some((before, _))) => (before, why),
            (Ok((status, _)), _) => judge(&config, why_not(status), is_left_to_kernel),
            (Err(_), _) if is_silent => {
                let why = "picket does not answer".into();
                judge(&config, Some(why), is_left_to_kernel)
            }
            (Err(error), _) => judge(&config, Some(error.to_string()), is_left_to_kernel),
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

/// Why a daemon that answers does not forward, if it does not.
fn why_not(status: Status) -> Option<String> {
    if status.pair.is_some_and(|pair| pair.role != Role::Active) {
        return Some("this box is the standby".into());
    }
    (!status.ready).then(|| status.problems.into_iter().next().unwrap_or_default())
}

fn judge(config: &Config, why_not: Option<String>, is_left_to_kernel: bool) -> (bool, String) {
    match why_not {
        None => (true, "picket is ready".into()),
        // In a pair, the other box takes over.
        Some(_) if is_left_to_kernel && !config.paired && passes_in_kernel(config) => (
            true,
            "the kernel forwards, since the box is in audit mode".into(),
        ),
        Some(why) => (false, why),
    }
}
