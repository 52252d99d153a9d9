//! Writes the rules of one Antrea policy.

use std::collections::BTreeSet;

use compact_str::format_compact;
use picket_model::{Action, Document, Name, Ports};

use super::members::{Members, in_all_clusters};
use super::neighbours::Namespaces;
use crate::dialects::fail_closed;
use crate::dialects::over_limit::{self, DENIES_ALL, closed_subject, try_lower};
use crate::dialects::stages::Stages;
use crate::dialects::writer::{RuleWriter, Traffic, anyone};
use crate::notice::NoticeKind;
use crate::objects::antrea::{Peer, Policy, Rule};
use crate::objects::{Direction, Entry, PodQuery};
use crate::world::budget::{Allowance, Metered, STEP};

pub struct PolicyWriter<'a> {
    pub stages: &'a Stages<'a>,
    pub namespaces: Namespaces<'a>,
}

impl PolicyWriter<'_> {
    /// Returns, for each rule that it wrote, the position of the policy's rule that it came from.
    pub fn write(&self, policy: &Entry<Policy>, tier: &str, out: &mut Document) -> Vec<usize> {
        let (cluster, key, spec) = (self.stages.cluster, &policy.key, &policy.spec);
        let (origin, start, mut positions) = (&cluster.origin(key), out.rules.len(), Vec::new());
        let fits = try_lower(cluster, key, DENIES_ALL, out, |allowance, out| {
            for rule in &spec.rules {
                let members = |entries| Members::of(cluster, &key.namespace, entries, allowance);
                let lowering = RuleLowering {
                    policy: self,
                    rule,
                    // Antrea's tiers share one of picket's, so the rule's name tells them apart.
                    name: format_compact!("{} in tier {}", rule.name, spec.tier),
                    writer: self.stages.writer(rule.direction, tier, origin),
                    subjects: members(match spec.subjects.is_empty() {
                        true => &rule.subjects[..],
                        false => &spec.subjects[..],
                    })?,
                    peers: members(rule.peers.as_deref().unwrap_or_default())?,
                    allowance,
                };
                lowering.write(out)?;
                positions.resize(out.rules.len() - start, rule.position);
            }
            Ok(())
        });
        if !fits {
            self.deny_all(policy, tier, over_limit::RULE, out);
            positions = vec![0; out.rules.len() - start];
        }
        positions
    }

    /// Denies all traffic of the policy's subjects. If there are very many, they are all the pods
    /// that the policy could select.
    pub fn deny_all(&self, policy: &Entry<Policy>, tier: &str, name: &str, out: &mut Document) {
        let (cluster, key, spec) = (self.stages.cluster, &policy.key, &policy.spec);
        let allowance = &cluster.budget.reserve();
        let members = Members::of(cluster, &key.namespace, spec.all_subjects(), allowance);
        let exact = members.and_then(|members| {
            let queries = members.subjects(true);
            let subjects = Vec::from_iter(queries.iter().map(|it| closed_subject(cluster, it)));
            allowance.check_copies(&subjects, 2).map(|()| subjects)
        });
        let subjects = exact.unwrap_or_else(|_| vec![cluster.subject(&PodQuery::reach_of(key))]);
        for direction in Direction::BOTH {
            if spec.rules.iter().any(|rule| rule.direction == direction) {
                (self.stages).deny_all(key, subjects.clone(), direction, tier, name, out);
            }
        }
    }
}

struct RuleLowering<'a> {
    policy: &'a PolicyWriter<'a>,
    rule: &'a Rule,
    name: Name,
    writer: RuleWriter<'a>,
    subjects: Members<'a>,
    peers: Members<'a>,
    allowance: &'a Allowance<'a>,
}

impl RuleLowering<'_> {
    fn write(&self, out: &mut Document) -> Metered {
        let (rule, origin, name) = (self.rule, self.writer.origin, &self.name);
        for missing in self.subjects.missing.iter().chain(&self.peers.missing) {
            let message = format!("{name}: there is no {missing}, so it counts as empty");
            NoticeKind::Unresolved.report(out, origin, message);
        }
        let mut unchecked = self.peers.unchecked.clone();
        unchecked.extend(rule.ports.iter().filter_map(|(_, field)| *field));
        unchecked.extend(self.subjects.has_invalid_group().then_some("appliedTo"));
        unchecked.extend((!rule.services.is_empty()).then_some("toServices"));
        if rule.action != Action::Allow {
            return self.write_widest(name, rule.action, &unchecked, out);
        }
        for field in &unchecked {
            fail_closed::entry(origin, name, field, out);
        }
        let requests = match rule.requests.as_slice() {
            [] => vec![Default::default()],
            listed => listed.to_vec(),
        };
        self.each_traffic(false, |traffic| {
            let (name, requests) = (name.clone(), requests.clone());
            (self.writer).metered_request_rule(
                self.allowance,
                out,
                name,
                Action::Allow,
                traffic,
                requests,
            )
        })?;
        if rule.requests.is_empty() {
            return Ok(());
        }
        let name = format_compact!("{name}, which drops what `l7Protocols` does not match");
        self.write_widest(&name, Action::Deny, &unchecked, out)
    }

    /// Writes a rule that does not allow, and so matches without its `unchecked` conditions.
    fn write_widest(
        &self,
        name: &str,
        action: Action,
        unchecked: &BTreeSet<&str>,
        out: &mut Document,
    ) -> Metered {
        let unchecked = Vec::from_iter(unchecked.iter().copied());
        let closed = fail_closed::rule(self.writer.origin, name, action, &unchecked, out);
        closed.into_iter().try_for_each(|(name, action)| {
            self.each_traffic(true, |traffic| {
                (self.writer).metered_rule(self.allowance, out, name.clone(), action, traffic)
            })
        })
    }

    /// Calls `write` with each part of what the rule matches. Entries that cannot be checked are
    /// left out, unless it is to be `widest`.
    fn each_traffic(&self, widest: bool, mut write: impl FnMut(Traffic) -> Metered) -> Metered {
        let (rule, cluster) = (self.rule, self.policy.stages.cluster);
        let queries = self.subjects.subjects(widest);
        let subjects: Vec<_> = queries.iter().map(|it| cluster.subject(it)).collect();
        let mut write =
            |subjects, peers, ports| write(rule.direction.between(subjects, peers, ports));
        if !rule.services.is_empty() {
            let services = rule.services.iter().filter(|_| widest);
            let services = services.filter_map(|it| cluster.service(&it.namespace, &it.name));
            for pool in services.flat_map(|served| &served.pools) {
                (self.allowance).spend((pool.backends.len() + pool.targets.len()) * STEP)?;
                let backends = pool.backends.iter();
                let backends = backends.flat_map(|it| cluster.addresses(it.0.into(), &[]));
                let ports = pool.target_ports().map(Ports::from);
                write(subjects.clone(), backends.collect(), ports.collect())?;
            }
            return Ok(());
        }
        let ports = rule
            .ports
            .iter()
            .filter(|(_, field)| widest || field.is_none());
        let ports: Vec<Ports> = ports.map(|(ports, _)| ports.clone()).collect();
        if rule.peers.is_none() || widest && !self.peers.unchecked.is_empty() {
            return write(subjects, anyone(), ports);
        }
        write(
            subjects,
            self.peers.selectors(self.allowance)?,
            ports.clone(),
        )?;
        for peer in &self.peers.peers {
            let Peer::Neighbours {
                keys,
                labels,
                in_all_clusters: is_everywhere,
            } = peer
            else {
                continue;
            };
            let labels = match is_everywhere {
                true => &in_all_clusters(labels),
                false => labels,
            };
            for query in &queries {
                self.allowance.spend(STEP)?;
                for (subjects, peers) in
                    (self.policy.namespaces).pairs(query, keys, labels, self.allowance)?
                {
                    write(
                        vec![cluster.subject(&subjects)],
                        cluster.peers(&peers),
                        ports.clone(),
                    )?;
                }
            }
        }
        Ok(())
    }
}
