//! Calico: ordered tiers of ordered policies. Each of its tiers that has a policy becomes a tier of
//! the same name, and Kubernetes' own kinds go into the three that are built in.

mod accounts;
mod copies;
mod ends;
mod order;
mod pods;
mod policy;
mod ports;
mod sets;

use std::collections::BTreeMap;

use compact_str::format_compact;
use picket_model::{Document, MAX_TIERS, Name};

use self::policy::PolicyWriter;
use self::ports::PortTags;
use self::sets::Sets;
use super::fail_closed;
use super::kubernetes;
use super::over_limit::RULE;
use super::plugin::{MissingTier, Plugin};
use super::stages::{Stages, Tier};
use crate::notice::NoticeKind;
use crate::objects::calico::{self, Policy};
use crate::objects::{Entry, Inventory, admin};
use crate::world::{ClusterState, World};

/// The order of Kubernetes' NetworkPolicies in the tier `default`.
const NETWORK_POLICY_ORDER: f64 = 1000.0;

/// The first tier, for policies whose own tier is missing or over the limit.
const CLOSED_TIER: &str = "failed-closed";

/// The most tiers with policies, beside the three built in, the draft's three and [`CLOSED_TIER`].
const MAX_OWN_TIERS: usize = MAX_TIERS - 7;

pub struct Calico;

impl Plugin for Calico {
    fn name(&self) -> &'static str {
        "calico"
    }

    fn is_used(&self, cluster: &ClusterState<'_>) -> bool {
        (cluster.inventory.calico_policies.iter()).any(|it| !it.spec.is_for_hosts)
    }

    fn missing_tiers<'a>(&self, inventory: &'a Inventory) -> Vec<MissingTier<'a>> {
        let tiers = order::tiers(inventory);
        let policies = inventory.calico_policies.iter();
        let policies = policies.filter(|it| !it.spec.is_for_hosts);
        let lost = policies.filter(|it| !tiers.contains_key(it.spec.tier.as_str()));
        lost.map(|it| MissingTier(&it.key, &it.spec.tier)).collect()
    }

    fn prepare(&self, world: &World<'_>, out: &mut Document) {
        accounts::label_pods(world, out);
        for cluster in &world.clusters {
            accounts::report_missing(cluster, out);
            let inventory = cluster.inventory;
            for policy in inventory
                .calico_policies
                .iter()
                .filter(|it| it.spec.is_for_hosts)
            {
                let message = "a policy with `doNotTrack` or `preDNAT` applies only to hosts";
                NoticeKind::NoEffect.report(out, &cluster.origin(&policy.key), message);
            }
            for set in inventory
                .calico_sets
                .iter()
                .filter(|it| it.spec.has_domains)
            {
                fail_closed::entry(
                    &cluster.origin(&set.key),
                    "spec",
                    "allowedEgressDomains",
                    out,
                );
            }
        }
    }

    fn lower(&self, stages: &Stages<'_>, out: &mut Document) -> Vec<Tier> {
        let cluster = stages.cluster;
        let mut policies = order::policies(cluster.inventory);
        policies.retain(|it| !it.spec.is_for_hosts);
        let rules = policies.iter().flat_map(|it| &it.spec.rules);
        let writer = PolicyWriter {
            stages,
            sets: Sets::new(cluster),
            port_tags: PortTags::write(stages, rules.map(|rule| &rule.ports), out),
        };
        let built_in = calico::Tier::built_in().map(|(name, _)| name);
        let mut by_tier = BTreeMap::from(built_in.map(|name| (name, Vec::new())));
        for policy in policies {
            by_tier.entry(&policy.spec.tier).or_default().push(policy);
        }
        let mut known = Vec::from_iter(order::tiers(cluster.inventory));
        known.sort_by(|a, b| a.1.order.total_cmp(&b.1.order));

        let (mut tiers, mut own_tiers) = (kubernetes::tiers::drafts(), 0);
        let mut closed = Vec::new();
        for (name, tier) in known {
            let Some(policies) = by_tier.remove(name) else {
                continue;
            };
            own_tiers += usize::from(!built_in.contains(&name));
            if own_tiers > MAX_OWN_TIERS && !built_in.contains(&name) {
                for policy in policies {
                    let message = format!(
                        "more than {MAX_OWN_TIERS} Tiers have policies, the limit, so it denies \
                         all traffic of its subjects"
                    );
                    NoticeKind::OverLimit.report(out, &cluster.origin(&policy.key), message);
                    closed.push((policy, RULE));
                }
                continue;
            }
            let name = exported_name(name);
            write_tier(&writer, &name, tier.isolates, &policies, out);
            let priority = tier.order;
            tiers.push(Tier { name, priority });
        }
        let lost = by_tier.into_values().flatten();
        closed.extend(lost.map(|policy| (policy, MissingTier::RULE)));
        for (policy, rule) in &closed {
            writer.deny_all(policy, CLOSED_TIER, rule, out);
        }
        tiers.extend((!closed.is_empty()).then(|| Tier {
            name: CLOSED_TIER.into(),
            priority: f64::NEG_INFINITY,
        }));
        tiers
    }
}

/// The tier's own name, unless one of picket's tiers could have that.
fn exported_name(name: &str) -> Name {
    let is_taken = name == CLOSED_TIER || name.starts_with("draft-") || name.starts_with("Tier ");
    match is_taken {
        true => format_compact!("Tier {name}"),
        false => name.into(),
    }
}

/// Writes `policies`, which are in order, and among them those of Kubernetes that share the tier.
fn write_tier(
    writer: &PolicyWriter<'_>,
    tier: &str,
    isolates: bool,
    policies: &[&Entry<Policy>],
    out: &mut Document,
) {
    let stages = writer.stages;
    let mut policies = policies.iter().peekable();
    let mut write_up_to = |order: f64, out: &mut Document| {
        while let Some(policy) = policies.next_if(|it| it.spec.order <= order) {
            writer.write(policy, tier, isolates, out);
        }
    };
    let shared = match tier {
        calico::Tier::ADMIN => Some(admin::Tier::Admin),
        calico::Tier::BASELINE => Some(admin::Tier::Baseline),
        _ => None,
    };
    if let Some(shared) = shared {
        let all = kubernetes::admin_policies(stages.cluster).into_iter();
        for policy in all.filter(|it| it.spec.tier == shared) {
            write_up_to(policy.spec.priority.into(), out);
            kubernetes::admin_policy(stages, policy, tier, out);
        }
    }
    if tier == calico::Tier::DEFAULT {
        write_up_to(NETWORK_POLICY_ORDER, out);
        kubernetes::network_policies(stages, tier, out);
    }
    write_up_to(f64::INFINITY, out);
}
