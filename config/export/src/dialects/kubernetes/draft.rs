//! The December 2020 ClusterNetworkPolicy draft. Rules are pooled by action, each action in a tier
//! of its own, so the order in which they are written never matters.

use compact_str::format_compact;
use picket_model::{Action, Document, Selector};

use super::tiers;
use crate::dialects::writer::{RuleWriter, anyone};
use crate::objects::draft::{DraftAction, Peer, Pods, Rule};
use crate::objects::network_policy::ports;
use crate::objects::{Direction, PodQuery};
use crate::world::ClusterState;

impl Rule {
    /// The rule's peers, for subjects in the namespace `own`.
    fn selectors(&self, cluster: &ClusterState<'_>, own: Option<&str>) -> Vec<Selector> {
        let select = |pods: &Pods| match own {
            Some(own) if pods.is_self => cluster.peers(&pods.query.clone().within(own)),
            _ => cluster.peers(&pods.query),
        };
        let listed = self.peers().iter().flat_map(|peer| match peer {
            Peer::Block(block) => cluster.addresses(block.cidr, &block.except),
            Peer::Pods(pods) => select(pods),
        });
        let mut peers = if self.peers().is_empty() {
            anyone()
        } else {
            listed.collect()
        };
        for peer in &mut peers {
            peer.except.extend(self.except.iter().flat_map(select));
        }
        peers
    }
}

pub fn lower(cluster: &ClusterState<'_>, out: &mut Document) {
    for policy in cluster.inventory.draft_policies.iter() {
        let (origin, spec) = (&cluster.origin(&policy.key), &policy.spec);
        for (direction, rules) in Direction::BOTH
            .into_iter()
            .zip([&spec.egress, &spec.ingress])
        {
            let stage = &direction.stage(cluster);
            if rules
                .iter()
                .any(|rule| rule.action == DraftAction::BaselineAllow)
            {
                let tier = tiers::DRAFT_BASELINE;
                RuleWriter {
                    stage,
                    tier,
                    origin,
                }
                .isolate(out, cluster.subject(&spec.applied_to));
            }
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
                for subjects in subjects(cluster, &spec.applied_to, rule) {
                    let peers = rule.selectors(cluster, subjects.namespace.as_deref());
                    let traffic =
                        direction.traffic(&cluster.subject(&subjects), peers, ports(&rule.ports));
                    RuleWriter {
                        stage,
                        tier,
                        origin,
                    }
                    .rule(out, name.clone(), action, traffic);
                }
            }
        }
    }
}

/// The subjects of `rule`. If its peers depend on the subject's namespace, there is one query for
/// each namespace.
fn subjects(cluster: &ClusterState<'_>, applied_to: &PodQuery, rule: &Rule) -> Vec<PodQuery> {
    if !rule.mentions_self() {
        return vec![applied_to.clone()];
    }
    let namespaces = cluster.namespaces.iter();
    let selected = namespaces.filter(|(_, labels)| applied_to.namespace_labels.matches(labels));
    let pods = PodQuery {
        labels: applied_to.labels.clone(),
        ..PodQuery::default()
    };
    selected
        .map(|(name, _)| pods.clone().within(name))
        .collect()
}
