//! Loads the policy that a question is asked of.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use picket_control::{Client, Command, InForce};
use picket_engine::settings::Mode;
use picket_model::{Policy, Timestamp};
use picket_policy::{Block, Compiler, Sides, Snapshot};

/// The time that an offline command answers for.
#[derive(clap::Args, Clone, Copy, Default)]
pub struct Now {
    /// Answer for this time, such as 2027-01-05T00:00:00Z, when border rules may have expired
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
}

/// The policy that a box would enforce if it started with the one at `path`.
pub fn load_policy(path: &Path, now: Now) -> anyhow::Result<Policy> {
    Ok(load_snapshot(path, now)?.unresolved_policy().clone())
}

/// Reads and compiles a policy. Warns if a cluster is over a limit, or if its pods are stand-ins.
pub fn load_snapshot(path: &Path, now: Now) -> anyhow::Result<Arc<Snapshot>> {
    load_with_blocks(path, now, Vec::new())
}

/// Compiles a running daemon's policy, with those of its blocks that last until `now`.
pub fn load_live(daemon: &Client, now: Now) -> anyhow::Result<Arc<Snapshot>> {
    let in_force: InForce = daemon.get(Command::Policy)?;
    if in_force.mode == Mode::Audit {
        log::warn!("picket is in audit mode, so it drops only what is blocked");
    }
    let mut blocks: Vec<Block> = daemon.ask(Command::Blocks)?.collect::<Result<_, _>>()?;
    blocks.retain(|it| (it.terms.expires.zip(now.now)).is_none_or(|(end, now)| now < end));
    load_with_blocks(&in_force.folder, now, blocks).context("cannot read the policy in force")
}

fn load_with_blocks(
    path: &Path,
    Now { now }: Now,
    blocks: Vec<Block>,
) -> anyhow::Result<Arc<Snapshot>> {
    let policy = Policy::load(path)?.as_of(now.unwrap_or_else(Timestamp::now));
    let mut compiler = Compiler::new(Sides::single());
    compiler.set_blocks(blocks.into());
    let snapshot = compiler.compile(&policy);
    let snapshot = snapshot.with_context(|| path.display().to_string())?;
    for overrun in snapshot.overruns() {
        log::warn!("{}: {overrun}", path.display());
    }
    if picket_analysis::has_stand_ins(&policy) {
        log::warn!(
            "{} has stand-in pods, made from workload templates: their addresses are made up, so \
             rules on addresses may treat the real pods differently",
            path.display()
        );
    }
    Ok(snapshot)
}
