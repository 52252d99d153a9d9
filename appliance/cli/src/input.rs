//! Loads the policy that an offline command reads.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use picket_model::{Policy, Timestamp};
use picket_policy::{Compiler, Sides, Snapshot};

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
pub fn load_snapshot(path: &Path, Now { now }: Now) -> anyhow::Result<Arc<Snapshot>> {
    let policy = Policy::load(path)?.as_of(now.unwrap_or_else(Timestamp::now));
    let snapshot = Compiler::new(Sides::single()).compile(&policy);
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
