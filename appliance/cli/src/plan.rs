//! What another policy would change in a running daemon.

use std::fmt::{self, Display, Formatter};

use anyhow::Context;
use picket_analysis::diff::{Diff, Scope, diff};
use picket_control::reports::Flow;
use picket_control::{Client, Command, InForce, Stored};
use picket_engine::Verdict;
use picket_engine::settings::Mode;
use picket_model::Policy;
use picket_policy::{Compiler, Sides};
use serde::Serialize;

/// Flows beyond this are counted, and not listed.
const MAX_LISTED: usize = 10_000;

#[derive(Serialize)]
pub struct Plan {
    /// `None` if the policies are too large to compare.
    paths: Option<Diff>,
    /// The flows that would be cut, each described under the new policy.
    cut: Vec<Flow>,
    cut_count: usize,
    live_count: usize,
}

impl Plan {
    pub fn new(client: &Client, in_force: &InForce, new: &Policy) -> anyhow::Result<Self> {
        let old = Policy::load(&in_force.folder).context("cannot read the policy in force")?;
        let snapshot = Compiler::new(Sides::new(&in_force.sides)).compile(new)?;
        if in_force.mode == Mode::Audit {
            log::warn!("picket is in audit mode, so these flows would be reported and not cut");
        }
        let too_large = |why: &_| log::warn!("there are too many paths to compare: {why}");
        let mut plan = Self {
            paths: diff(&old, new, Scope::Border).inspect_err(too_large).ok(),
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
        Ok(plan)
    }

    pub fn is_empty(&self) -> bool {
        self.cut_count == 0 && self.paths.as_ref().is_some_and(Diff::is_empty)
    }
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
