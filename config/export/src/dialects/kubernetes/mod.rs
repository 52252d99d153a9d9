//! Kubernetes' own policy kinds: NetworkPolicy, the admin kinds and their 2020 draft. They write
//! to the same two stages of each cluster.

mod admin;
mod closed;
mod draft;
mod network_policy;
mod tiers;

use picket_model::Document;

use super::dialect::{Dialect, Tier};
use super::direction;
use crate::world::{ClusterState, World};

pub struct Kubernetes;

impl Dialect for Kubernetes {
    fn tiers(&self, _: &ClusterState<'_>) -> Vec<Tier> {
        let tier = |(name, priority): (&str, f64)| Tier {
            name: name.into(),
            priority,
        };
        tiers::PRIORITIES.map(tier).into()
    }

    fn lower(&self, world: &World<'_>, out: &mut Document) {
        for cluster in &world.clusters {
            direction::declare(cluster, out);
            draft::lower(cluster, out);
            admin::lower(cluster, out);
            network_policy::lower(cluster, out);
        }
    }
}
