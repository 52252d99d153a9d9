//! The December 2020 ClusterNetworkPolicy draft. Rules are pooled by action, each action in a tier
//! of its own, so the order in which they are written never matters.

use compact_str::format_compact;
use picket_model::{Action, Document, Selector};

use super::tiers;
use crate::dialects::over_limit::{self, DENIES_ALL, closed_subject, try_lower};
use crate::dialects::stages::Stages;
use crate::dialects::writer::anyone;
use crate::objects::draft::{DraftAction, Peer, Pods, Policy, Rule};
use crate::objects::network_policy::ports;
use crate::objects::{Direction, Entry, PodQuery};
use crate::world::ClusterState;
use crate::world::budget::{Allowance, Metered, STEP};

pub fn lower(stages: &Stages<'_>, out: &mut Document) {
    let cluster = stages.cluster;
    for policy in cluster.inventory.draft_policies.iter() {
        let (key, spec) = (&policy.key, &policy.spec);
        let directions = [
            (Direction::Egress, &spec.egress),
            (Direction::Ingress, &spec.ingress),
        ];
        let fits = try_lower(cluster, key, DENIES_ALL, out, |allowance, out| {
            directions.iter().try_for_each(|&(direction, rules)| {
                lower_rules(stages, policy, direction, rules, allowance, out)
            })
        });
        for (direction, rules) in directions {
            if !fits && !rules.is_empty() {
                let subjects = vec![closed_subject(cluster, &spec.applied_to)];
                let tier = tiers::DRAFT_DENY;
                stages.deny_all(key, subjects, direction, tier, over_limit::RULE, out);
            }
        }
    }
}

fn lower_rules(
    stages: &Stages<'_>,
    policy: &Entry<Policy>,
    direction: Direction,
    rules: &[Rule],
    allowance: &Allowance<'_>,
    out: &mut Document,
) -> Metered {
    let cluster = stages.cluster;
    let origin = &cluster.origin(&policy.key);
    let writer = |tier| stages.writer(direction, tier, origin);
    let applied_to = &policy.spec.applied_to;
    if rules
        .iter()
        .any(|it| it.action == DraftAction::BaselineAllow)
    {
        writer(tiers::DRAFT_BASELINE).metered_isolate(
            allowance,
            out,
            cluster.subject(applied_to),
        )?;
    }
    let by_namespace = match rules.iter().any(Rule::mentions_self) {
        true => split_by_namespace(cluster, applied_to, allowance)?,
        false => Vec::new(),
    };
    for (at, rule) in rules.iter().enumerate() {
        let (tier, action) = match rule.action {
            DraftAction::Deny => (tiers::DRAFT_DENY, Action::Deny),
            DraftAction::Allow => (tiers::DRAFT_ALLOW, Action::Allow),
            DraftAction::BaselineAllow => (tiers::DRAFT_BASELINE, Action::Allow),
        };
        let name = match &rule.name {
            Some(name) => format_compact!("{direction}[{at}] {name}"),
            None => format_compact!("{direction}[{at}]"),
        };
        // With `self`, the peers depend on the subject's namespace, so each needs its own rule.
        let all_subjects = match rule.mentions_self() {
            true => by_namespace.as_slice(),
            false => std::slice::from_ref(applied_to),
        };
        for subjects in all_subjects {
            let peers = peers(cluster, rule, subjects.namespace.as_deref(), allowance)?;
            let traffic = direction.traffic(&cluster.subject(subjects), peers, ports(&rule.ports));
            writer(tier).metered_rule(allowance, out, name.clone(), action, traffic)?;
        }
    }
    Ok(())
}

/// One query for each namespace that `applied_to` selects.
fn split_by_namespace(
    cluster: &ClusterState<'_>,
    applied_to: &PodQuery,
    allowance: &Allowance<'_>,
) -> Metered<Vec<PodQuery>> {
    let test = STEP + applied_to.namespace_labels.bytes();
    allowance.spend(cluster.namespaces.len().saturating_mul(test))?;
    let namespaces = cluster.namespaces.iter();
    let selected = namespaces.filter(|(_, labels)| applied_to.namespace_labels.matches(labels));
    let pods = PodQuery {
        labels: applied_to.labels.clone(),
        ..PodQuery::default()
    };
    Ok(selected
        .map(|(name, _)| pods.clone().within(name))
        .collect())
}

/// The peers of `rule`, for subjects in the namespace `own`.
fn peers(
    cluster: &ClusterState<'_>,
    rule: &Rule,
    own: Option<&str>,
    allowance: &Allowance<'_>,
) -> Metered<Vec<Selector>> {
    let select = |pods: &Pods| match own {
        Some(own) if pods.is_self => cluster.peers(&pods.query.clone().within(own)),
        _ => cluster.peers(&pods.query),
    };
    let listed = rule.peers().iter().flat_map(|peer| match peer {
        Peer::Block(block) => cluster.addresses(block.cidr, &block.except),
        Peer::Pods(pods) => select(pods),
    });
    let mut peers = match rule.peers() {
        [] => anyone(),
        _ => listed.collect(),
    };
    // Each peer gets a copy of the rule's exceptions.
    let except: Vec<Selector> = rule.except.iter().flat_map(select).collect();
    let copied: usize = except.iter().map(|it| 1 + it.except.len()).sum();
    allowance.spend(copied.saturating_mul(peers.len() * size_of::<Selector>()))?;
    for peer in &mut peers {
        peer.except.extend_from_slice(&except);
    }
    Ok(peers)
}
