//! `picket plan`

use std::path::PathBuf;

use anyhow::ensure;
use picket_control::{Command, InForce};
use picket_model::Policy;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;
use crate::plan::Plan;

/// Say which paths a new policy would open or close, and which live flows it would cut
///
/// It compares with the policy in force in a running daemon, and changes nothing.
#[derive(clap::Args)]
pub struct Arguments {
    /// An exported folder, or a TOML file written by hand
    new_policy: PathBuf,
    #[command(flatten)]
    daemon: DaemonOptions,
}

pub fn run(Arguments { new_policy, daemon }: Arguments) -> anyhow::Result<Exit> {
    let new = Policy::load(&new_policy)?;
    ensure!(
        !picket_analysis::has_stand_ins(&new),
        "{} has stand-in pods, so the daemon would refuse it: export from the running Pods",
        new_policy.display()
    );
    let client = daemon.client()?;
    let in_force: InForce = client.get(Command::Policy)?;
    if in_force.held {
        log::warn!(
            "a rollback is in force: new rules that it holds back apply only after `picket rollback --release`"
        );
    }
    let plan = Plan::new(&client, &in_force, &new)?;
    output::print(&plan, daemon.json)?;
    Ok(Exit::found_if(!plan.is_empty()))
}
