//! `picket rollback`

use picket_daemon::control::Command;
use picket_daemon::reports::PolicyStatus;

use super::Outcome;
use crate::daemon::Target;
use crate::questions;

/// Return a running daemon to its previous rules, and hold them
///
/// Pods and services go on following the policy on disk. The hold outlasts a restart.
#[derive(clap::Args)]
pub struct Arguments {
    /// End the hold, and follow the rules on disk again
    #[arg(long)]
    release: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(Arguments { release, target }: Arguments) -> anyhow::Result<Outcome> {
    let policy: PolicyStatus = target.client()?.get(match release {
        true => Command::Release,
        false => Command::Rollback,
    })?;
    questions::print(&policy, target.json)?;
    Ok(Outcome::Done)
}
