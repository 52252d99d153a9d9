//! AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy: ordered rules above
//! and below NetworkPolicy. The first that matches acts, and none isolates.

use compact_str::format_compact;
use picket_model::{Action, Document, Ports, Selector};

use super::tiers;
use crate::dialects::writer::{RuleWriter, anyone};
use crate::notice::NoticeKind;
use crate::objects::admin::{Peer, Policy, Rule, Tier};
use crate::objects::{Entry, Kind};
use crate::world::ClusterState;

pub fn lower(cluster: &ClusterState<'_>, out: &mut Document) {
    let mut policies: Vec<_> = cluster.inventory.admin_policies.iter().collect();
    let rank = |policy: &Entry<Policy>| (policy.spec.tier, policy.spec.priority);
    policies.sort_by_key(|p| {
        (
            rank(p),
            &p.key.name,
            p.key.kind != Kind::ClusterNetworkPolicy,
        )
    });
    for pair in policies
        .windows(2)
        .filter(|pair| rank(pair[0]) == rank(pair[1]))
    {
        let (first, priority) = (cluster.origin(&pair[0].key), pair[0].spec.priority);
        let message = format!("shares priority {priority} with {first}, which goes first by name");
        NoticeKind::PriorityTie.report(out, &cluster.origin(&pair[1].key), message);
    }
    for policy in policies {
        let origin = &cluster.origin(&policy.key);
        let subject = cluster.subject(&policy.spec.subject);
        let tier = match policy.spec.tier {
            Tier::Admin => tiers::ADMIN,
            Tier::Baseline => tiers::BASELINE,
        };
        for rule in &policy.spec.rules {
            let stage = &rule.direction.stage(cluster);
            rule.lower(
                cluster,
                &RuleWriter {
                    stage,
                    tier,
                    origin,
                },
                &subject,
                out,
            );
        }
    }
}

impl Rule {
    fn lower(
        &self,
        cluster: &ClusterState<'_>,
        writer: &RuleWriter<'_>,
        subject: &Selector,
        out: &mut Document,
    ) {
        let allows = self.action == Action::Allow;
        let has_domains = self.peers.contains(&Peer::DomainNames);
        let mut report = |kind: NoticeKind, cause: &str, effect: &str| {
            kind.report(
                out,
                writer.origin,
                format!("{}: {cause}, so {effect}", self.name),
            );
        };
        let closed = "the rule denies all peers and ports";
        if self.has_unknown_entry {
            let effect = if allows {
                "the rule matches nothing"
            } else {
                closed
            };
            report(
                NoticeKind::FailedClosed,
                "an entry has no field that picket knows",
                effect,
            );
        } else if has_domains {
            let effect = if allows {
                "that entry matches nothing"
            } else {
                closed
            };
            report(
                NoticeKind::Unenforceable,
                "picket cannot see `domainNames`",
                effect,
            );
        }
        if self.has_named_port_for_addresses() {
            report(
                NoticeKind::NoEffect,
                "only pods have named ports",
                "that port matches no other address of `networks` or `nodes`",
            );
        }
        if !allows && (self.has_unknown_entry || has_domains) {
            let traffic = self.direction.traffic(subject, anyone(), vec![Ports::Any]);
            let name = format_compact!("{} (failed closed)", self.name);
            writer.rule(out, name, Action::Deny, traffic);
        } else if !self.has_unknown_entry {
            let peers = self
                .peers
                .iter()
                .flat_map(|peer| peer.selectors(cluster))
                .collect();
            let traffic = self.direction.traffic(subject, peers, self.ports.clone());
            writer.rule(out, self.name.clone(), self.action, traffic);
        }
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
