//! `picket plan`

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use picket_analysis::diff::{Diff, Scope, diff};
use picket_control::reports::Flow;
use picket_control::{Command, InForce, Stored};
use picket_engine::Verdict;
use picket_engine::settings::Mode;
use picket_model::Policy;
use picket_policy::{Compiler, Sides};
use serde::Serialize;

use crate::daemon::DaemonOptions;
use crate::exit::Exit;
use crate::output;

/// Flows beyond this are counted, and not listed.
const MAX_LISTED: usize = 10_000;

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

#[derive(Serialize)]
struct Plan {
    /// `None` if the policies are too large to compare.
    paths: Option<Diff>,
    /// The flows that would be cut, each described under the new policy.
    cut: Vec<Flow>,
    cut_count: usize,
    live_count: usize,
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
    let old = Policy::load(&in_force.folder).context("cannot read the policy in force")?;
    let snapshot = Compiler::new(Sides::new(&in_force.sides)).compile(&new)?;
    if in_force.held {
        log::warn!(
            "a rollback is in force: new rules apply only after `picket rollback --release`"
        );
    }
    if in_force.mode == Mode::Audit {
        log::warn!("picket is in audit mode, so these flows would be reported and not cut");
    }

    let too_large = |why: &_| log::warn!("there are too many paths to compare: {why}");
    let mut plan = Plan {
        paths: diff(&old, &new, Scope::Border).inspect_err(too_large).ok(),
        cut: Vec::new(),
        cut_count: 0,
        live_count: 0,
    };
    for flow in client.ask(Command::Records)? {
        let Stored(flow) = flow?;
        if flow.ended().is_some() || flow.phase().is_finished() {
            continue;
        }
        plan.live_count += 1;
        if let Verdict::Drop(reason) = flow.reevaluate(&snapshot).verdict {
            plan.cut_count += 1;
            if plan.cut.len() < MAX_LISTED {
                plan.cut.push_mut(Flow::of(&flow, &snapshot)).ended = Some(reason);
            }
        }
    }
    output::print(&plan, daemon.json)?;
    let is_unchanged = plan.paths.is_some_and(|paths| paths.changes.is_empty());
    Ok(Exit::found_if(!is_unchanged || plan.cut_count > 0))
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (self.paths.iter()).try_for_each(|paths| writeln!(f, "{paths}"))?;
        (self.cut.iter()).try_for_each(|flow| writeln!(f, "x {flow}"))?;
        let (cut, live) = (self.cut_count, self.live_count);
        write!(f, "{cut} of {live} live flows would be cut")?;
        match cut - self.cut.len() {
            0 => writeln!(f, "."),
            more => writeln!(f, ", of which {more} are not listed."),
        }
    }
}
