//! Loads the policy that an offline command reads.

use std::path::Path;

use picket_model::Policy;

/// Reads a policy, and warns if its pods are stand-ins.
pub fn load_policy(path: &Path) -> anyhow::Result<Policy> {
    let policy = Policy::load(path)?;
    if picket_analysis::has_stand_ins(&policy) {
        log::warn!(
            "{} has stand-in pods, made from workload templates: their addresses are made up, so \
             rules on addresses may treat the real pods differently",
            path.display()
        );
    }
    Ok(policy)
}
