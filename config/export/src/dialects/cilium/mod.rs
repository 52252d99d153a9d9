//! Cilium's policies. They share NetworkPolicy's tier, in which their denies come first.

mod lookup;
mod peers;
mod rules;

use picket_model::{Action, Document};

use super::kubernetes::{self, tiers::NETWORK_POLICY};
use super::plugin::Plugin;
use super::stages::{Stages, Tier};
use crate::notice::NoticeKind;
use crate::world::{ClusterState, World};
use lookup::Lookup;

pub struct Cilium;

impl Plugin for Cilium {
    fn name(&self) -> &'static str {
        "cilium"
    }

    fn is_used(&self, cluster: &ClusterState<'_>) -> bool {
        let mut policies = cluster.inventory.cilium_policies.iter();
        policies.any(|policy| !policy.spec.specs.is_empty())
    }

    fn prepare(&self, world: &World<'_>, out: &mut Document) {
        for cluster in &world.clusters {
            for policy in cluster.inventory.cilium_policies.iter() {
                if let Some(path) = &policy.spec.node_spec {
                    let message = format!("{path}: the border does not enforce policy for nodes");
                    NoticeKind::NoEffect.report(out, &cluster.origin(&policy.key), message);
                }
            }
        }
    }

    fn lower(&self, stages: &Stages<'_>, out: &mut Document) -> Vec<Tier> {
        let lookup = Lookup::new(stages.cluster.inventory);
        kubernetes::admin_tiers(stages, out);
        rules::lower(stages, &lookup, Action::Deny, out);
        kubernetes::network_policies(stages, NETWORK_POLICY, out);
        rules::lower(stages, &lookup, Action::Allow, out);
        kubernetes::tiers()
    }
}
