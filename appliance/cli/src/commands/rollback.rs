//! `picket rollback`

use picket_control::Command;
use picket_control::reports::PolicyStatus;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;

/// Return a running daemon to its previous rules, and hold them
///
/// Pods and Services are still updated from the policy on disk. The hold survives a restart.
#[derive(clap::Args)]
pub struct Arguments {
    /// End the hold, and follow the rules on disk again
    #[arg(long)]
    release: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(Arguments { release, daemon }: Arguments) -> anyhow::Result<Exit> {
    let policy: PolicyStatus = daemon.client()?.get(match release {
        true => Command::Release,
        false => Command::Rollback,
    })?;
    output::print(&policy, daemon.json)?;
    Ok(Exit::Success)
}
