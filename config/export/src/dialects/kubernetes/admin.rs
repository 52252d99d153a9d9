//! AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy: ordered rules above
//! and below NetworkPolicy. The first that matches acts, and none isolates.

use compact_str::format_compact;
use picket_model::{Action, Document, Name, Ports, Selector};

use super::tiers;
use crate::dialects::over_limit::{self, DENIES_ALL, closed_subject, try_lower};
use crate::dialects::stages::Stages;
use crate::dialects::writer::{Traffic, anyone};
use crate::notice::NoticeKind;
use crate::objects::admin::{Peer, Policy, Rule, Tier};
use crate::objects::{Direction, Entry, Kind};
use crate::world::ClusterState;

fn rank(policy: &Entry<Policy>) -> (Tier, u16) {
    (policy.spec.tier, policy.spec.priority)
}

/// In the order in which Kubernetes tries them.
pub fn admin_policies<'a>(cluster: &ClusterState<'a>) -> Vec<&'a Entry<Policy>> {
    let mut policies: Vec<_> = cluster.inventory.admin_policies.iter().collect();
    policies.sort_by_key(|p| {
        (
            rank(p),
            &p.key.name,
            p.key.kind != Kind::ClusterNetworkPolicy,
        )
    });
    policies
}

pub fn report_ties(cluster: &ClusterState<'_>, out: &mut Document) {
    for pair in admin_policies(cluster)
        .windows(2)
        .filter(|pair| rank(pair[0]) == rank(pair[1]))
    {
        let (first, priority) = (cluster.origin(&pair[0].key), pair[0].spec.priority);
        let message = format!("shares priority {priority} with {first}, which goes first by name");
        NoticeKind::PriorityTie.report(out, &cluster.origin(&pair[1].key), message);
    }
}

/// Writes every policy of the admin kinds into the tier `admin` or `baseline`.
pub fn admin_tiers(stages: &Stages<'_>, out: &mut Document) {
    for policy in admin_policies(stages.cluster) {
        let tier = match policy.spec.tier {
            Tier::Admin => tiers::ADMIN,
            Tier::Baseline => tiers::BASELINE,
        };
        admin_policy(stages, policy, tier, out);
    }
}

pub fn admin_policy(stages: &Stages<'_>, policy: &Entry<Policy>, tier: &str, out: &mut Document) {
    let (cluster, key, rules) = (stages.cluster, &policy.key, &policy.spec.rules);
    let (origin, subject) = (&cluster.origin(key), cluster.subject(&policy.spec.subject));
    let fits = try_lower(cluster, key, DENIES_ALL, out, |allowance, out| {
        for rule in rules {
            rule.report(origin, out);
            if let Some((name, action, traffic)) = rule.lower(cluster, &subject) {
                let writer = stages.writer(rule.direction, tier, origin);
                writer.metered_rule(allowance, out, name, action, traffic)?;
            }
        }
        Ok(())
    });
    for direction in Direction::BOTH {
        if !fits && rules.iter().any(|rule| rule.direction == direction) {
            let subjects = vec![closed_subject(cluster, &policy.spec.subject)];
            stages.deny_all(key, subjects, direction, tier, over_limit::RULE, out);
        }
    }
}

impl Rule {
    fn has_domain_names(&self) -> bool {
        self.peers.contains(&Peer::DomainNames)
    }

    /// Reports the parts of the rule that picket cannot enforce as they are written.
    fn report(&self, origin: &Name, out: &mut Document) {
        let mut report = |kind: NoticeKind, cause: &str, effect: &str| {
            kind.report(out, origin, format!("{}: {cause}, so {effect}", self.name));
        };
        let unless_allow = |effect| match self.action {
            Action::Allow => effect,
            _ => "the rule denies all peers and ports",
        };
        if self.has_unknown_entry {
            let cause = "an entry has no field that picket knows";
            report(
                NoticeKind::FailedClosed,
                cause,
                unless_allow("the rule matches nothing"),
            );
        } else if self.has_domain_names() {
            let cause = "picket cannot see `domainNames`";
            report(
                NoticeKind::Unenforceable,
                cause,
                unless_allow("that entry matches nothing"),
            );
        }
        if self.has_named_port_for_addresses() {
            let effect = "that port matches no other address of `networks` or `nodes`";
            report(NoticeKind::NoEffect, "only pods have named ports", effect);
        }
    }

    /// The rule to write, unless it matches nothing.
    fn lower(
        &self,
        cluster: &ClusterState<'_>,
        subject: &Selector,
    ) -> Option<(Name, Action, Traffic)> {
        if self.action != Action::Allow && (self.has_unknown_entry || self.has_domain_names()) {
            let traffic = self.direction.traffic(subject, anyone(), vec![Ports::Any]);
            return Some((
                format_compact!("{} (failed closed)", self.name),
                Action::Deny,
                traffic,
            ));
        }
        let peers = self.peers.iter().flat_map(|peer| peer.selectors(cluster));
        let traffic = self
            .direction
            .traffic(subject, peers.collect(), self.ports.clone());
        (!self.has_unknown_entry).then(|| (self.name.clone(), self.action, traffic))
    }
}

impl Peer {
    fn selectors(&self, cluster: &ClusterState<'_>) -> Vec<Selector> {
        match self {
            Self::Pods(pods) => cluster.peers(pods),
            Self::Networks(ranges) => ranges
                .iter()
                .flat_map(|&range| cluster.addresses(range, &[]))
                .collect(),
            Self::Nodes(labels) => vec![cluster.nodes(labels)],
            Self::DomainNames => Vec::new(),
        }
    }
}
