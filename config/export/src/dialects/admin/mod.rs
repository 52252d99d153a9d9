//! AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy: ordered rules above
//! and below NetworkPolicy. The first that matches acts, and none isolates.

mod read;

use compact_str::format_compact;
use picket_model::{Action, Cidr, Document, LabelSelector, Name, Ports, Selector};
use serde::Deserialize;

use super::direction::{self, Direction};
use super::{Slot, anyone};
use crate::inventory::Entry;
use crate::world::{PodQuery, Site};
use crate::{Kind, NoticeKind};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    tier: Tier,
    /// Lower goes first.
    priority: u16,
    subject: PodQuery,
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
enum Tier {
    Admin,
    Baseline,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    direction: Direction,
    /// Its place in the object, and its own name if it has one.
    name: Name,
    action: Action,
    peers: Vec<Peer>,
    ports: Vec<Ports>,
    /// Whether a peer or port entry has no field that we know.
    has_unknown_entry: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Peer {
    Pods(PodQuery),
    Networks(Vec<Cidr>),
    Nodes(LabelSelector),
    DomainNames,
}

pub fn lower(site: &Site<'_>, out: &mut Document) {
    let mut policies: Vec<_> = site.inventory.admin_policies.iter().collect();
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
        let (first, priority) = (site.origin(&pair[0].key), pair[0].spec.priority);
        let message = format!("shares priority {priority} with {first}, which goes first by name");
        NoticeKind::PriorityTie.report(out, &site.origin(&pair[1].key), message);
    }
    for policy in policies {
        let origin = &site.origin(&policy.key);
        let subject = site.subject(&policy.spec.subject);
        let tier = match policy.spec.tier {
            Tier::Admin => direction::ADMIN,
            Tier::Baseline => direction::BASELINE,
        };
        for rule in &policy.spec.rules {
            let stage = &rule.direction.stage(site);
            rule.lower(
                site,
                &Slot {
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
    fn lower(&self, site: &Site<'_>, slot: &Slot<'_>, subject: &Selector, out: &mut Document) {
        let allows = self.action == Action::Allow;
        let has_domains = self.peers.contains(&Peer::DomainNames);
        let mut report = |kind: NoticeKind, cause: &str, effect: &str| {
            kind.report(
                out,
                slot.origin,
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
        if !allows && (self.has_unknown_entry || has_domains) {
            let traffic = self.direction.traffic(subject, anyone(), vec![Ports::Any]);
            let name = format_compact!("{} (failed closed)", self.name);
            slot.rule(out, name, Action::Deny, traffic);
        } else if !self.has_unknown_entry {
            let peers = self
                .peers
                .iter()
                .flat_map(|peer| peer.selectors(site))
                .collect();
            let traffic = self.direction.traffic(subject, peers, self.ports.clone());
            slot.rule(out, self.name.clone(), self.action, traffic);
        }
    }
}

impl Peer {
    fn selectors(&self, site: &Site<'_>) -> Vec<Selector> {
        match self {
            Self::Pods(pods) => site.peers(pods),
            Self::Networks(ranges) => ranges.iter().map(|&range| range.into()).collect(),
            Self::Nodes(labels) => vec![site.nodes(labels)],
            Self::DomainNames => Vec::new(),
        }
    }
}
