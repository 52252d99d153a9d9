//! Lowers the rules of one AuthorizationPolicy. Each operation of a rule becomes one rule.

use picket_model::{Action, Document, Kind, RequestMatch, Selector};

use super::identity::Identities;
use super::ranges;
use crate::dialects::fail_closed;
use crate::dialects::writer::{RuleWriter, Traffic};
use crate::objects::istio::{Condition, Rule, Values};
use crate::world::ClusterState;
use crate::world::budget::{Allowance, Metered, NOTICE, STEP};

pub struct Lowering<'a> {
    pub cluster: &'a ClusterState<'a>,
    pub identities: Identities<'a>,
    pub subject: Selector,
    pub action: Action,
    pub writer: &'a RuleWriter<'a>,
    pub allowance: &'a Allowance<'a>,
}

fn unchecked(conditions: &[Condition]) -> impl Iterator<Item = &str> {
    conditions.iter().filter_map(|it| match &it.values {
        Values::Unchecked(field) => Some(field.as_str()),
        _ => None,
    })
}

impl Lowering<'_> {
    pub fn rule(&self, name: &str, rule: &Rule, out: &mut Document) -> Metered {
        let (origin, allowance) = (self.writer.origin, self.allowance);
        let entries = rule.sources.len() + rule.operations.len();
        allowance.spend(entries.saturating_mul(STEP * (1 + rule.when.len())))?;
        let (mut from, mut fields) = (Vec::new(), Vec::from_iter(unchecked(&rule.when)));
        for (at, source) in rule.sources.iter().enumerate() {
            let own = Vec::from_iter(unchecked(source));
            if self.action == Action::Allow && !own.is_empty() {
                for field in own {
                    allowance.spend(NOTICE + origin.len())?;
                    fail_closed::entry(origin, &format!("{name}.from[{at}]"), field, out);
                }
                continue;
            }
            fields.extend(own);
            from.extend(self.sources(source, &rule.when)?);
        }
        allowance.spend(fields.len() * (NOTICE + origin.len()))?;
        let Some((title, _)) = fail_closed::rule(origin, name, self.action, &fields, out) else {
            return Ok(());
        };
        let to = self.destinations(&rule.when)?;
        for (at, operation) in rule.operations.iter().enumerate() {
            let name = match rule.operations.len() {
                1 => title.to_string(),
                _ => title.replacen(name, &format!("{name}.to[{at}]"), 1),
            };
            let conditions = || operation.iter().chain(&rule.when);
            let ports = conditions().filter_map(|it| match &it.values {
                Values::Ports(list) => Some((it.is_negated, &list[..])),
                _ => None,
            });
            let requests = conditions().fold(RequestMatch::default(), |all, it| match &it.values {
                Values::Request(field, list) if it.is_negated => {
                    all.without(field.clone(), list.clone())
                }
                Values::Request(field, list) => all.with(field.clone(), list.clone()),
                _ => all,
            });
            let traffic = Traffic {
                from: from.clone(),
                to: to.clone(),
                ports: ranges::ports(ports, allowance)?,
            };
            (self.writer).metered_request_rule(
                allowance,
                out,
                name,
                self.action,
                traffic,
                vec![requests],
            )?;
        }
        Ok(())
    }

    fn sources(&self, source: &[Condition], when: &[Condition]) -> Metered<Vec<Selector>> {
        let conditions = || source.iter().chain(when);
        let identity = conditions().filter_map(|it| match &it.values {
            Values::Identity(part, list) => Some((it.is_negated, *part, &list[..])),
            _ => None,
        });
        let addresses = conditions().filter_map(|it| match &it.values {
            Values::SourceRanges(list) => Some((it.is_negated, &list[..])),
            _ => None,
        });
        let identities = self.identities.select(identity, self.allowance)?;
        self.within(&identities, ranges::addresses(addresses, self.allowance)?)
    }

    fn destinations(&self, when: &[Condition]) -> Metered<Vec<Selector>> {
        let addresses = when.iter().filter_map(|it| match &it.values {
            Values::DestinationRanges(list) => Some((it.is_negated, &list[..])),
            _ => None,
        });
        let blocks = ranges::addresses(addresses, self.allowance)?;
        self.within(std::slice::from_ref(&self.subject), blocks)
    }

    /// The parts of `selectors`, which have no ranges, that lie in `blocks`.
    fn within(&self, selectors: &[Selector], blocks: Vec<ranges::Block>) -> Metered<Vec<Selector>> {
        let mut found = Vec::new();
        for (range, holes) in blocks {
            let Some(range) = range else {
                return Ok(selectors.to_vec());
            };
            for addresses in self.cluster.addresses(range, &holes) {
                for selector in selectors {
                    let count = 1 + selector.except.len() + addresses.except.len();
                    self.allowance.spend(count * size_of::<Selector>())?;
                    found.push(match addresses.kind {
                        None => Selector {
                            cidr: addresses.cidr,
                            except: [&selector.except[..], &addresses.except].concat(),
                            ..selector.clone()
                        },
                        // A node has no identity, so it meets only conditions that are negated.
                        Some(_) if selector.required_kind() == Some(Kind::Pod) => continue,
                        Some(_) => addresses.clone(),
                    });
                }
            }
        }
        Ok(found)
    }
}
