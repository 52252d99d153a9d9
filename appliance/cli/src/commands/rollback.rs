//! `picket rollback`

use std::fmt::{self, Display, Formatter};

use anyhow::{Context, ensure};
use picket_control::reports::{HoldPreview, HoldRequest, HoldStatus, PolicyStatus};
use picket_control::{Client, Command};
use picket_model::{Name, Policy};
use serde::Serialize;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;
use crate::plan::Plan;

/// Return a running daemon to earlier rules, and hold them
///
/// Pods and Services are still updated from the policy on disk. The hold survives a restart.
#[derive(clap::Args)]
pub struct Arguments {
    /// A revision that `picket history` lists; the default is the one before the last change
    #[arg(long, value_name = "REVISION", conflicts_with = "release")]
    to: Option<u64>,
    /// Only this cluster's rules; all other rules follow the policy on disk
    #[arg(long, value_name = "NAME")]
    cluster: Option<Name>,
    /// End the hold, and follow the rules on disk again
    #[arg(long)]
    release: bool,
    /// Only say which paths would open or close, and which flows would be cut
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    daemon: DaemonOptions,
}

#[derive(Serialize)]
struct DryRun {
    hold: Option<HoldStatus>,
    #[serde(flatten)]
    plan: Plan,
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let (client, json) = (arguments.daemon.client()?, arguments.daemon.json);
    let request = HoldRequest {
        release: arguments.release,
        to: arguments.to,
        cluster: arguments.cluster,
    };
    if arguments.dry_run {
        output::print(&dry_run(&client, request)?, json)?;
        return Ok(Exit::Success);
    }
    let policy: PolicyStatus = client.get(match (&request.cluster, request.to) {
        (None, None) if request.release => Command::Release,
        (None, None) => Command::Rollback,
        _ => Command::Hold { request },
    })?;
    output::print(&policy, json)?;
    Ok(Exit::Success)
}

fn dry_run(client: &Client, request: HoldRequest) -> anyhow::Result<DryRun> {
    let preview: HoldPreview = client.get(Command::PreviewHold { request })?;
    let policy = Policy::load(&preview.folder).context("cannot read the preview")?;
    ensure!(
        policy.revision() == preview.export,
        "another dry run has replaced this one's preview: run it again"
    );
    Ok(DryRun {
        hold: preview.hold,
        plan: Plan::new(client, &client.get(Command::Policy)?, &policy)?,
    })
}

impl Display for DryRun {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.hold {
            Some(hold) => writeln!(f, "This would hold {}.\n", hold.title()),
            None => writeln!(f, "This would follow the rules on disk.\n"),
        }?;
        writeln!(
            f,
            "{}This was a dry run, so nothing has changed.",
            self.plan
        )
    }
}
