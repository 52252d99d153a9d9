//! Writes the rules of one Calico policy.

use compact_str::format_compact;
use picket_model::{Action, Cidr, Document, Name, Selector};

use super::ends::{End, Subjects};
use super::pods;
use super::ports::{Part, PortTags};
use super::sets::Sets;
use crate::dialects::fail_closed;
use crate::dialects::over_limit::{self, try_lower};
use crate::dialects::stages::Stages;
use crate::dialects::writer::{RuleWriter, Traffic};
use crate::notice::NoticeKind;
use crate::objects::calico::{Entity, Policy, Rule, Tier};
use crate::objects::{Direction, Entry, PodQuery};
use crate::world::Served;
use crate::world::budget::{Allowance, Metered, STEP};

pub struct PolicyWriter<'a> {
    pub stages: &'a Stages<'a>,
    pub sets: Sets<'a>,
    pub port_tags: PortTags,
}

/// Adds the tier to the name of a rule or to the origin of an isolation, which is all that a one-line
/// report shows.
fn in_tier(name: &str, tier: &str) -> Name {
    match tier {
        Tier::DEFAULT => name.into(),
        _ => format_compact!("{name} in tier {tier}"),
    }
}

impl PolicyWriter<'_> {
    pub fn write(&self, policy: &Entry<Policy>, tier: &str, isolates: bool, out: &mut Document) {
        let (cluster, spec) = (self.stages.cluster, &policy.spec);
        let origin = &cluster.origin(&policy.key);
        let effect = "it denies all traffic of its subjects, in each of its `types`";
        let fits = try_lower(cluster, &policy.key, effect, out, |allowance, out| {
            let subjects = Subjects {
                expression: &spec.subjects,
                selectors: pods::subjects(cluster, &[(&spec.subjects, true)], allowance)?,
            };
            for direction in Direction::BOTH {
                let mut rules = spec.rules.iter().filter(|it| it.direction == direction);
                if !spec.directions.contains(&direction) {
                    if rules.next().is_some() {
                        let message = format!("`types` leaves out its {direction} rules");
                        NoticeKind::NoEffect.report(out, origin, message);
                    }
                    continue;
                }
                let writer = self.stages.writer(direction, tier, origin);
                rules.try_for_each(|rule| self.rule(&writer, &subjects, rule, allowance, out))?;
                let isolating = &in_tier(origin, tier);
                let writer = self.stages.writer(direction, tier, isolating);
                for subject in subjects.selectors.iter().filter(|_| isolates) {
                    writer.metered_isolate(allowance, out, subject.clone())?;
                }
            }
            Ok(())
        });
        if !fits {
            self.deny_all(policy, tier, over_limit::RULE, out);
        }
    }

    /// Denies all traffic of the policy's subjects. If their selector is large itself, they are all
    /// the pods that the policy could select.
    pub fn deny_all(&self, policy: &Entry<Policy>, tier: &str, name: &str, out: &mut Document) {
        let (cluster, key, subjects) = (self.stages.cluster, &policy.key, &policy.spec.subjects);
        let allowance = cluster.budget.reserve();
        let exact = pods::subjects(cluster, &[(subjects, true)], &allowance);
        let subjects = exact.unwrap_or_else(|_| vec![cluster.subject(&PodQuery::reach_of(key))]);
        for &direction in &policy.spec.directions {
            (self.stages).deny_all(key, subjects.clone(), direction, tier, name, out);
        }
    }

    fn rule(
        &self,
        writer: &RuleWriter<'_>,
        subjects: &Subjects<'_>,
        rule: &Rule,
        allowance: &Allowance<'_>,
        out: &mut Document,
    ) -> Metered {
        let at = |direction| Some(subjects).filter(|_| rule.direction == direction);
        let end = |entity, subjects| End::new(self.stages, &self.sets, entity, subjects, allowance);
        let source = end(&rule.source, at(Direction::Egress))?;
        let destination = end(&rule.destination, at(Direction::Ingress))?;
        let mut unchecked = rule.unchecked.clone();
        if rule.action == Action::Pass && (source.sets.has_invalid || destination.sets.has_invalid)
        {
            unchecked.push("nets");
        }
        let name = in_tier(&rule.name, writer.tier);
        let closed = fail_closed::rule(writer.origin, &name, rule.action, &unchecked, out);
        let Some((name, action)) = closed else {
            return Ok(());
        };
        let mut service = |entity| self.service(entity, writer.origin, &rule.name, out);
        let (Ok(clients), Ok(servers)) = (service(&rule.source), service(&rule.destination)) else {
            return Ok(());
        };
        let clients = clients
            .map(|it| self.endpoints(it, allowance))
            .transpose()?;
        let from = source.selectors(action, clients.as_deref())?;
        let mut write = |to: &[Selector], part: Part| {
            allowance.check_copies(&part.except, to.len())?;
            let narrowed = |selector: &Selector| Selector {
                except: [&*selector.except, &part.except].concat(),
                ..selector.clone()
            };
            let traffic = Traffic {
                from: from.clone(),
                to: to.iter().map(narrowed).collect(),
                ports: part.ports,
            };
            let requests = vec![rule.requests.clone()];
            writer.metered_request_rule(allowance, out, name.clone(), action, traffic, requests)
        };
        let Some(served) = servers else {
            let to = destination.selectors(action, None)?;
            let mut parts = self.port_tags.parts(&rule.ports, allowance)?.into_iter();
            return parts.try_for_each(|part| write(&to, part));
        };
        allowance.spend(served.size() * STEP)?;
        for pool in &served.pools {
            let backends = Vec::from_iter(pool.backends.iter().map(|it| Cidr::from(it.0)));
            let part = Part {
                ports: rule.ports.among(pool.target_ports()),
                ..Part::default()
            };
            write(&destination.selectors(action, Some(&backends))?, part)?;
        }
        Ok(())
    }

    /// The Service that `entity` names, if any. It is an error if the Service does not exist.
    fn service(
        &self,
        entity: &Entity,
        origin: &Name,
        rule: &str,
        out: &mut Document,
    ) -> Result<Option<&Served<'_>>, ()> {
        let Some((namespace, name)) = &entity.service else {
            return Ok(None);
        };
        let served = self.stages.cluster.service(namespace, name);
        served.map(Some).ok_or_else(|| {
            let message =
                format!("{rule}: there is no Service {namespace}/{name}, so it matches nothing");
            NoticeKind::Unresolved.report(out, origin, message);
        })
    }

    /// The addresses of a Service's endpoints. One without ports has only the pods that it selects.
    fn endpoints(&self, served: &Served<'_>, allowance: &Allowance<'_>) -> Metered<Vec<Cidr>> {
        allowance.spend((served.size() + served.selected.len()) * STEP)?;
        let listed = served.pools.iter().flat_map(|pool| &pool.backends);
        let selected = served
            .selected
            .iter()
            .filter(|_| served.service.spec.ports.is_empty());
        let selected = selected.flat_map(|&at| &self.stages.cluster.pods[at].pod.spec.addresses);
        let all = listed.map(|(address, _)| address).chain(selected);
        Ok(all.map(|&address| address.into()).collect())
    }
}
