//! Writes the rules and isolations of Cilium's policies.

use compact_str::format_compact;
use picket_model::{Action, Document, Name, Selector};

use super::lookup::Lookup;
use super::peers::Peers;
use crate::dialects::fail_closed;
use crate::dialects::kubernetes::tiers::NETWORK_POLICY;
use crate::dialects::over_limit::{self, closed_subject, try_lower};
use crate::dialects::stages::Stages;
use crate::dialects::writer::{RuleWriter, anyone};
use crate::notice::NoticeKind;
use crate::objects::cilium::{Policy, Rule, Spec};
use crate::objects::{Direction, Entry, PodQuery};
use crate::world::budget::{Allowance, Metered, NOTICE};

/// A policy that is over a limit and has more specs is replaced for all the pods that it could select.
const MAX_CLOSED_SPECS: usize = 16;

/// Writes every policy's rules that have `action`. Isolations go with the allows.
pub fn lower(stages: &Stages<'_>, lookup: &Lookup<'_>, action: Action, out: &mut Document) {
    let cluster = stages.cluster;
    let effect = match action {
        Action::Allow => "it still isolates its pods, and allows nothing",
        _ => "it denies all traffic of its subjects, in each direction where it has deny rules",
    };
    for policy in cluster.inventory.cilium_policies.iter() {
        let origin = &cluster.origin(&policy.key);
        let writer = |direction| stages.writer(direction, NETWORK_POLICY, origin);
        let specs = &policy.spec.specs;
        let is_needed = |spec| Direction::BOTH.iter().any(|&it| acts(spec, action, it));
        if action == Action::Deny && !specs.iter().any(is_needed) {
            continue;
        }
        let fits = try_lower(cluster, &policy.key, effect, out, |allowance, out| {
            let peers = Peers::new(stages, lookup, allowance, &policy.spec)?;
            for spec in specs {
                let subject = cluster.subject(&spec.subjects);
                for &direction in spec.isolates.iter().filter(|_| action == Action::Allow) {
                    writer(direction).metered_isolate(allowance, out, subject.clone())?;
                }
                for rule in spec.rules.iter().filter(|rule| rule.action == action) {
                    write(
                        rule,
                        &subject,
                        &peers,
                        &writer(rule.direction),
                        allowance,
                        out,
                    )?;
                }
            }
            Ok(())
        });
        if !fits {
            close(stages, policy, action, out);
        }
    }
}

/// Whether `spec` can close `direction`: by isolation beside its allows, or by its denies.
fn acts(spec: &Spec, action: Action, direction: Direction) -> bool {
    match action {
        Action::Allow => spec.isolates.contains(&direction),
        _ => (spec.rules.iter()).any(|rule| rule.action == action && rule.direction == direction),
    }
}

fn write(
    rule: &Rule,
    subject: &Selector,
    peers: &Peers<'_, '_>,
    writer: &RuleWriter<'_>,
    allowance: &Allowance<'_>,
    out: &mut Document,
) -> Metered {
    let (origin, mut name) = (writer.origin, rule.name.clone());
    let mut peers = peers.resolve(&rule.peers)?;
    for group in &peers.missing_groups {
        allowance.spend(NOTICE)?;
        let message =
            format!("{name}: there is no CiliumCIDRGroup `{group}`, so it matches nothing");
        NoticeKind::Unresolved.report(out, origin, message);
    }
    let unchecked = peers.unchecked.iter().chain(&rule.unchecked);
    let unchecked = Vec::from_iter(unchecked.map(Name::as_str));
    allowance.spend(unchecked.len() * NOTICE)?;
    if rule.action == Action::Allow {
        for field in unchecked {
            fail_closed::entry(origin, &name, field, out);
        }
    } else if !unchecked.is_empty()
        && let Some((closed, _)) = fail_closed::rule(origin, &name, rule.action, &unchecked, out)
    {
        (name, peers.selectors) = (closed, anyone());
    }
    let traffic = |peers, ports: &[_]| rule.direction.traffic(subject, peers, ports.into());
    for (at, ports, requests) in &rule.requests {
        let name = format_compact!("{name}.toPorts[{at}]");
        let traffic = traffic(peers.selectors.clone(), ports);
        writer.metered_request_rule(
            allowance,
            out,
            name,
            rule.action,
            traffic,
            requests.clone(),
        )?;
    }
    let traffic = traffic(peers.selectors, &rule.ports);
    writer.metered_rule(allowance, out, name, rule.action, traffic)
}

/// Takes the place of a policy's denies, or of its allows and isolations.
fn close(stages: &Stages<'_>, policy: &Entry<Policy>, action: Action, out: &mut Document) {
    let (cluster, key) = (stages.cluster, &policy.key);
    let reach = PodQuery::reach_of(key);
    for direction in Direction::BOTH {
        let specs = policy.spec.specs.iter();
        let acting = specs.filter(|spec| acts(spec, action, direction));
        let mut subjects = Vec::from_iter(acting.map(|spec| &spec.subjects));
        if subjects.len() > MAX_CLOSED_SPECS {
            subjects = vec![&reach];
        }
        let subjects = subjects.into_iter().map(|it| closed_subject(cluster, it));
        if action == Action::Allow {
            let origin = cluster.origin(key);
            let writer = stages.writer(direction, NETWORK_POLICY, &origin);
            subjects.for_each(|subject| writer.isolate(out, subject));
        } else {
            let (subjects, name) = (subjects.collect(), over_limit::RULE);
            stages.deny_all(key, subjects, direction, NETWORK_POLICY, name, out);
        }
    }
}
