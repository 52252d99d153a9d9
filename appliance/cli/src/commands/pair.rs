//! `picket pair`

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use picket_control::Command;
use picket_control::reports::{PairStatus, Role};
use picket_daemon::Config;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;

/// How long the daemon may take to answer, and keepalived to move the address.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How long this box may take to get a copy of the flows from the new active box.
const COPY_TIMEOUT: Duration = Duration::from_secs(120);

/// Act on one box of an active and standby pair
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// On the active box: hand over to the standby, and wait until this box is a ready standby
    Switch {
        /// Do it even if the standby is not ready, and do not wait for a copy of its flows
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        daemon: DaemonOptions,
    },
    /// For keepalived: exit with status 0 only if this box may be elected
    Check {
        #[command(flatten)]
        daemon: DaemonOptions,
    },
    /// For keepalived: in wire mode, if the daemon has died, set its ports down so that the switches notice
    Withdraw {
        /// The daemon's configuration file
        #[arg(long, value_name = "FILE", default_value = Config::DEFAULT_PATH)]
        config: PathBuf,
    },
}

pub fn run(Arguments { action }: Arguments) -> Result<Exit> {
    match action {
        Action::Switch { force, daemon } => switch(force, &daemon),
        Action::Check { daemon } => {
            let status = ask(&daemon, Command::Pair)?;
            output::print(&status, daemon.json)?;
            Ok(Exit::found_if(status.unfit.is_some()))
        }
        Action::Withdraw { config } => withdraw(&config),
    }
}

fn ask(daemon: &DaemonOptions, command: Command) -> Result<PairStatus> {
    Ok(daemon.client()?.begin(command, SWITCH_TIMEOUT)?.0)
}

fn switch(force: bool, daemon: &DaemonOptions) -> Result<Exit> {
    let wait = |timeout, done: fn(&PairStatus) -> bool, otherwise: &str| {
        let began = Instant::now();
        loop {
            let status = ask(daemon, Command::Pair)?;
            if done(&status) {
                return Ok(status);
            }
            ensure!(began.elapsed() < timeout, "{otherwise}");
            thread::sleep(Duration::from_millis(50));
        }
    };
    ask(daemon, Command::Switch { force })?;
    let mut status = wait(
        SWITCH_TIMEOUT,
        |status| status.role == Role::Standby,
        "this box is still active: does keepalived track the `fault_file`?",
    )?;
    if !force {
        status = wait(
            COPY_TIMEOUT,
            |status| status.in_step && status.linked || status.role == Role::Active,
            "this box has stepped down, but is not a ready standby: see `picket fleet`",
        )?;
        ensure!(
            status.role == Role::Standby,
            "keepalived elected this box again: does it run on the other, and is `nopreempt` set?"
        );
    }
    output::print(&status, daemon.json)?;
    Ok(Exit::Success)
}

fn withdraw(config: &Path) -> Result<Exit> {
    for name in picket_daemon::withdraw(&Config::load(config)?)? {
        log::info!("{name} is down until picket starts again");
    }
    Ok(Exit::Success)
}
