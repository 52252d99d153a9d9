//! Kubernetes' own policy kinds: NetworkPolicy, the admin kinds and their 2020 draft. Each network
//! plugin decides where in its stages the first two go.

mod admin;
mod draft;
mod network_policy;
pub mod tiers;

use picket_model::Document;

pub use admin::{admin_policies, admin_policy, admin_tiers, report_ties};
pub use draft::lower as drafts;
pub use network_policy::lower as network_policies;
pub use tiers::all as tiers;

use super::plugin::Plugin;
use super::stages::{Stages, Tier};
use crate::world::ClusterState;

/// A network plugin that has no policy language of its own.
pub struct Kubernetes;

impl Plugin for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn is_used(&self, _: &ClusterState<'_>) -> bool {
        true
    }

    fn lower(&self, stages: &Stages<'_>, out: &mut Document) -> Vec<Tier> {
        admin_tiers(stages, out);
        network_policies(stages, tiers::NETWORK_POLICY, out);
        tiers()
    }
}
