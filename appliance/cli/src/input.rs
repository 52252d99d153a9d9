//! Loads the policy that an offline command reads.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use picket_model::Policy;
use picket_policy::{Compiler, Sides, Snapshot};

/// The policy that a box would enforce if it started with the one at `path`.
pub fn load_policy(path: &Path) -> anyhow::Result<Policy> {
    Ok(load_snapshot(path)?.unresolved_policy().clone())
}

/// Reads and compiles a policy. Warns if a cluster is over a limit, or if its pods are stand-ins.
pub fn load_snapshot(path: &Path) -> anyhow::Result<Arc<Snapshot>> {
    let policy = Policy::load(path)?;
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
