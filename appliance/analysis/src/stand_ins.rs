//! Detects stand-in pods, which make answers about addresses unreliable.

use picket_model::Policy;

/// Whether the exporter generated some pods of `policy` from their workloads' templates.
pub fn has_stand_ins(policy: &Policy) -> bool {
    policy.endpoints().any(|endpoint| endpoint.stand_in)
}
