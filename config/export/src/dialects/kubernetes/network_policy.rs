//! NetworkPolicy: a selected pod is isolated, and accepts the union of its policies' rules.

use compact_str::format_compact;
use picket_model::{Action, Document};

use crate::dialects::over_limit::{closed_subject, try_lower};
use crate::dialects::stages::Stages;
use crate::dialects::writer::{Traffic, anyone};
use crate::notice::NoticeKind;
use crate::objects::network_policy::{Peer, Policy, Rule, ports};
use crate::objects::{Direction, Entry, PodQuery};
use crate::world::ClusterState;

impl Entry<Policy> {
    fn subjects(&self) -> PodQuery {
        PodQuery::matching(None, Some(&self.spec.pod_selector)).within(&self.key.namespace)
    }

    pub fn traffic(
        &self,
        cluster: &ClusterState<'_>,
        direction: Direction,
        rule: &Rule<'_>,
    ) -> Traffic {
        let mut peers = Vec::with_capacity(rule.peers.len());
        for peer in rule.peers {
            match peer {
                Peer::Block(block) => peers.extend(cluster.addresses(block.cidr, &block.except)),
                Peer::Pods { namespaces, pods } => {
                    let mut query = PodQuery::matching(namespaces.as_ref(), pods.as_ref());
                    query.namespace = namespaces.is_none().then(|| self.key.namespace.clone());
                    peers.extend(cluster.peers(&query));
                }
            }
        }
        if rule.peers.is_empty() {
            peers = anyone();
        }
        direction.traffic(&cluster.subject(&self.subjects()), peers, ports(rule.ports))
    }
}

pub fn lower(stages: &Stages<'_>, tier: &str, out: &mut Document) {
    let cluster = stages.cluster;
    for direction in Direction::BOTH {
        for policy in cluster.inventory.network_policies.iter() {
            let origin = &cluster.origin(&policy.key);
            let mut rules = policy.spec.rules(direction);
            if !policy.spec.isolates(direction) {
                if rules.next().is_some() {
                    let message = format!("`policyTypes` leaves out its {direction} rules");
                    NoticeKind::NoEffect.report(out, origin, message);
                }
                continue;
            }
            let writer = stages.writer(direction, tier, origin);
            let effect = format!("it isolates its pods and allows no {direction}");
            let fits = try_lower(cluster, &policy.key, &effect, out, |allowance, out| {
                writer.metered_isolate(allowance, out, cluster.subject(&policy.subjects()))?;
                rules.enumerate().try_for_each(|(at, rule)| {
                    let name = format_compact!("{direction}[{at}]");
                    let traffic = policy.traffic(cluster, direction, &rule);
                    writer.metered_rule(allowance, out, name, Action::Allow, traffic)
                })
            });
            if !fits {
                writer.isolate(out, closed_subject(cluster, &policy.subjects()));
            }
        }
    }
}
