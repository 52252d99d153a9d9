//! Antrea: ordered rules above and below NetworkPolicy, none of which isolates.
//!
//! Its `Pass` jumps over all its later tiers to NetworkPolicy. So its tiers above NetworkPolicy share
//! the tier `admin` with Kubernetes' admin kinds, in order of priority.

mod members;
mod neighbours;
mod policy;

use hashbrown::HashMap;
use picket_model::Document;

use self::neighbours::Namespaces;
use self::policy::PolicyWriter;
use super::kubernetes::{self, tiers};
use super::plugin::{MissingTier, Plugin};
use super::stages::{Stages, Tier};
use crate::notice::NoticeKind;
use crate::objects::antrea::{self, Peer, Policy};
use crate::objects::{Entry, Inventory, Kind, admin};
use crate::world::{ClusterState, World};

/// The tier priorities that Antrea gives Kubernetes' own kinds.
const CLUSTER_NETWORK_POLICY: u8 = 220;
const ADMIN_NETWORK_POLICY: u8 = 251;
const KUBERNETES_BASELINE: u8 = 254;

/// A policy, with the priority of its tier.
type Ranked<'a> = (u8, &'a Entry<Policy>);

pub struct Antrea;

impl Plugin for Antrea {
    fn name(&self) -> &'static str {
        "antrea"
    }

    fn is_used(&self, cluster: &ClusterState<'_>) -> bool {
        let policies = cluster.inventory.antrea_policies.iter();
        (policies.flat_map(|it| it.spec.all_subjects())).any(|it| other_than_pods(it).is_none())
    }

    fn missing_tiers<'a>(&self, inventory: &'a Inventory) -> Vec<MissingTier<'a>> {
        let policies = inventory.antrea_policies.iter();
        let lost = policies.filter(|it| tier_priority(inventory, it).is_none());
        lost.map(|it| MissingTier(&it.key, &it.spec.tier)).collect()
    }

    fn prepare(&self, world: &World<'_>, out: &mut Document) {
        for cluster in &world.clusters {
            for policy in cluster.inventory.antrea_policies.iter() {
                let mut fields =
                    Vec::from_iter(policy.spec.all_subjects().filter_map(other_than_pods));
                fields.sort_unstable();
                fields.dedup();
                for field in fields {
                    let message = format!("`{field}` in `appliedTo` selects no pods");
                    NoticeKind::NoEffect.report(out, &cluster.origin(&policy.key), message);
                }
            }
        }
    }

    fn lower(&self, stages: &Stages<'_>, out: &mut Document) -> Vec<Tier> {
        let (inventory, mut ranked) = (stages.cluster.inventory, Vec::<Ranked<'_>>::new());
        let writer = PolicyWriter {
            stages,
            namespaces: Namespaces::new(stages.cluster),
        };
        for policy in inventory.antrea_policies.iter() {
            match tier_priority(inventory, policy) {
                Some(priority) => ranked.push((priority, policy)),
                None => writer.deny_all(policy, tiers::ADMIN, MissingTier::RULE, out),
            }
        }
        ranked.sort_by(|(a, one), (b, other)| {
            (a.cmp(b)
                .then(one.spec.priority.total_cmp(&other.spec.priority)))
            .then(one.key.name.cmp(&other.key.name))
        });
        let ties = ranked.chunk_by(|a, b| a.0 == b.0 && a.1.spec.priority == b.1.spec.priority);
        let mut ties = ties.peekable();
        let mut write_up_to = |priority: u8, out: &mut Document| {
            while let Some(tied) = ties.next_if(|tied| tied[0].0 <= priority) {
                write_tied(&writer, tied, out);
            }
        };
        let mut theirs = kubernetes::admin_policies(stages.cluster);
        theirs.sort_by_key(|policy| priority_of(policy));
        for policy in theirs {
            write_up_to(priority_of(policy), out);
            kubernetes::admin_policy(stages, policy, tier_of(priority_of(policy)), out);
        }
        write_up_to(u8::MAX, out);
        kubernetes::network_policies(stages, tiers::NETWORK_POLICY, out);
        kubernetes::tiers()
    }
}

/// The field of a subject that selects something other than pods.
fn other_than_pods(subject: &Peer) -> Option<&'static str> {
    match subject {
        Peer::Nodes(_) => Some("nodeSelector"),
        Peer::NodePorts => Some("service"),
        Peer::Unchecked(field) => Some(field),
        _ => None,
    }
}

fn tier_priority(inventory: &Inventory, policy: &Entry<Policy>) -> Option<u8> {
    let name = &policy.spec.tier;
    let declared = inventory.antrea_tiers.get(Kind::AntreaTier, "", name);
    let built_in = antrea::Tier::BUILT_IN.iter().find(|it| it.0 == name);
    (declared.map(|it| it.spec.priority)).or(built_in.map(|it| it.1))
}

fn priority_of(policy: &Entry<admin::Policy>) -> u8 {
    match (policy.spec.tier, policy.key.kind) {
        (admin::Tier::Baseline, _) => KUBERNETES_BASELINE,
        (_, Kind::ClusterNetworkPolicy) => CLUSTER_NETWORK_POLICY,
        _ => ADMIN_NETWORK_POLICY,
    }
}

/// The exported tier that holds Antrea's tier of this priority.
fn tier_of(priority: u8) -> &'static str {
    match priority < antrea::Tier::BASELINE.1 {
        true => tiers::ADMIN,
        false => tiers::BASELINE,
    }
}

/// Writes policies of one priority. Antrea tries their first rules, then their second rules, and so
/// on. It leaves the order among those open, and picket goes by name.
fn write_tied(writer: &PolicyWriter<'_>, tied: &[Ranked<'_>], out: &mut Document) {
    let (cluster, start) = (writer.stages.cluster, out.rules.len());
    let (mut positions, mut first_in) = (Vec::new(), HashMap::new());
    for &(tier, policy) in tied {
        positions.append(&mut writer.write(policy, tier_of(tier), out));
        // Policies of different namespaces have no subject in common.
        let namespace = policy.key.namespace.as_str();
        let rival = match namespace {
            "" => Some(&tied[0].1.key).filter(|first| **first != policy.key),
            _ => first_in.get("").or(first_in.get(namespace)).copied(),
        };
        if let Some(rival) = rival {
            let message = format!(
                "shares its tier and priority {} with {}, whose rule goes first by name wherever \
                 both have one at the same position",
                policy.spec.priority,
                cluster.origin(rival)
            );
            NoticeKind::PriorityTie.report(out, &cluster.origin(&policy.key), message);
        }
        first_in.entry(namespace).or_insert(&policy.key);
    }
    let mut rules: Vec<_> = positions
        .into_iter()
        .zip(out.rules.drain(start..))
        .collect();
    rules.sort_by_key(|(position, _)| *position);
    out.rules.extend(rules.into_iter().map(|(_, rule)| rule));
}
