//! Lowers a Calico selector to selectors of pods.
//!
//! A neutral selector is a conjunction with exceptions, so `a && (b || c)` becomes "`a`, except what
//! is neither `b` nor `c`". The result is as large as the expression, whereas multiplying out its
//! brackets could take exponential space.

use std::collections::BTreeMap;

use picket_model::{Constraint, Map, Name, Selector};

use super::accounts;
use crate::objects::PodQuery;
use crate::objects::calico::{Expression, Label, Test};
use crate::world::budget::{Allowance, Metered, STEP, text_size};
use crate::world::{CLUSTER_LABEL, ClusterState, NAMESPACE_LABEL, SERVICE_ACCOUNT_LABEL, World};

/// Each alternative of an outermost `||` gets a selector of its own, which the compiler can index,
/// unless that would copy more than this many bytes of other conditions into each.
const MAX_COPIED: usize = 1024;

/// An expression, and whether it must hold or fail.
pub type Condition<'a> = (&'a Expression, bool);

/// The pods that meet all its constraints, and none of its exceptions.
#[derive(Clone, Default, PartialEq)]
struct Term {
    labels: BTreeMap<Name, Constraint>,
    namespace_labels: BTreeMap<Name, Constraint>,
    except: Vec<Term>,
    matches_nothing: bool,
}

impl Term {
    fn with(mut self, (expression, holds): Condition<'_>) -> Self {
        match (expression, holds) {
            (Expression::Not(inner), _) => return self.with((inner, !holds)),
            (Expression::And(all), true) | (Expression::Or(all), false) => {
                return all.iter().fold(self, |term, it| term.with((it, holds)));
            }
            (Expression::And(_) | Expression::Or(_), _)
            | (Expression::Test(_, Test::Substring(_)), false) => {
                match Self::default().with((expression, !holds)) {
                    opposite if opposite.matches_nothing => {}
                    opposite if opposite == Self::default() => self.matches_nothing = true,
                    opposite => self.except.push(opposite),
                }
            }
            (Expression::Test(label, test), _) => self.require(label, test, holds),
        }
        self
    }

    fn require(&mut self, label: &Label, test: &Test, holds: bool) {
        let constraint = match (label, test) {
            (Label::Namespace | Label::Account, Test::Exists) => {
                return self.matches_nothing |= !holds;
            }
            (Label::Own(key), _) if key == "projectcalico.org/orchestrator" => {
                return self.matches_nothing |= test.holds(Some("k8s")) != holds;
            }
            (Label::Own(key), _) => self.labels.entry(key.clone()),
            (Label::Account, _) => self.labels.entry(SERVICE_ACCOUNT_LABEL.into()),
            (Label::OfAccount(key), _) => self.labels.entry(accounts::label(key)),
            (Label::Namespace, _) => self.namespace_labels.entry(NAMESPACE_LABEL.into()),
            (Label::OfNamespace(key), _) => self.namespace_labels.entry(key.clone()),
        };
        let constraint = constraint.or_default();
        match test {
            Test::Exists => constraint.require_exists(holds),
            Test::OneOf(values) if holds => constraint.require_one_of(values),
            Test::OneOf(values) => constraint.require_none_of(values),
            Test::Substring(substring) => constraint.matches.push(substring.clone()),
        }
    }

    /// Its selector, which says nothing of clusters yet.
    fn selector(mut self) -> Selector {
        let names = self.namespace_labels.get(NAMESPACE_LABEL);
        let namespace = names.and_then(|names| match names.one_of.as_deref() {
            Some([only]) if names.admits(Some(only)) => Some(only.clone()),
            _ => None,
        });
        if namespace.is_some() {
            self.namespace_labels.remove(NAMESPACE_LABEL);
        }
        Selector {
            namespace,
            namespace_labels: Map::from_iter(self.namespace_labels).into(),
            labels: Map::from_iter(self.labels).into(),
            except: self.except.into_iter().map(Self::selector).collect(),
            ..Selector::default()
        }
    }
}

/// What lowering `expression` once costs.
pub fn cost(expression: &Expression) -> usize {
    let mut bytes = expression.nodes() * STEP;
    expression.each_test(&mut |label, test| {
        if let Label::Own(key) | Label::OfNamespace(key) | Label::OfAccount(key) = label {
            bytes += key.len();
        }
        bytes += match test {
            Test::Exists => 0,
            Test::OneOf(values) => text_size(values.iter().map(Name::as_str)),
            Test::Substring(substring) => substring.text().len(),
        };
    });
    bytes
}

fn add_conjuncts<'a>((expression, holds): Condition<'a>, out: &mut Vec<Condition<'a>>) {
    match (expression, holds) {
        (Expression::Not(inner), _) => add_conjuncts((inner, !holds), out),
        (Expression::And(all), true) | (Expression::Or(all), false) => {
            all.iter().for_each(|it| add_conjuncts((it, holds), out));
        }
        _ => out.push((expression, holds)),
    }
}

fn terms(conditions: &[Condition<'_>], allowance: &Allowance<'_>) -> Metered<Vec<Term>> {
    let total: usize = conditions.iter().map(|(it, _)| cost(it)).sum();
    allowance.spend(total)?;
    let mut all = Vec::new();
    for &condition in conditions {
        add_conjuncts(condition, &mut all);
    }
    let choice = all.iter().enumerate().find_map(|(at, (it, _))| match it {
        Expression::And(any) | Expression::Or(any) => Some((at, any, total - cost(it))),
        _ => None,
    });
    let mut terms = match choice.filter(|(_, _, copied)| *copied <= MAX_COPIED) {
        Some((at, any, copied)) => {
            allowance.spend(any.len() * copied)?;
            let (_, holds) = all.remove(at);
            let common = all.into_iter().fold(Term::default(), Term::with);
            any.iter()
                .map(|it| common.clone().with((it, holds)))
                .collect()
        }
        None => vec![all.into_iter().fold(Term::default(), Term::with)],
    };
    terms.retain(|term| !term.matches_nothing);
    Ok(terms)
}

/// An endpoint has one identity in each cluster that lists it, so with the same `scope` at every
/// level, all of a selector's exceptions read the same identity.
fn scoped(selector: &Selector, scope: &Selector) -> Selector {
    Selector {
        namespace: selector.namespace.clone(),
        namespace_labels: selector.namespace_labels.clone(),
        labels: selector.labels.clone(),
        except: selector.except.iter().map(|it| scoped(it, scope)).collect(),
        ..scope.clone()
    }
}

fn select(
    conditions: &[Condition<'_>],
    scopes: &[Selector],
    allowance: &Allowance<'_>,
) -> Metered<Vec<Selector>> {
    let terms = terms(conditions, allowance)?;
    let selectors: Vec<_> = terms.into_iter().map(Term::selector).collect();
    allowance.check_copies(&selectors, scopes.len())?;
    let within = |scope| selectors.iter().map(move |it| scoped(it, scope));
    Ok(scopes.iter().flat_map(within).collect())
}

/// The pods of `cluster` that meet all the `conditions`.
pub fn subjects(
    cluster: &ClusterState<'_>,
    conditions: &[Condition<'_>],
    allowance: &Allowance<'_>,
) -> Metered<Vec<Selector>> {
    let own = cluster.subject(&PodQuery::default());
    select(conditions, &[own], allowance)
}

/// The pods that a rule of `cluster` names with `expression`.
pub fn peers(
    world: &World<'_>,
    cluster: &ClusterState<'_>,
    expression: &Expression,
    allowance: &Allowance<'_>,
) -> Metered<Vec<Selector>> {
    let (mut mentions_cluster, all) = (false, PodQuery::default());
    expression.each_test(&mut |label, _| {
        mentions_cluster |=
            matches!(label, Label::Own(key) | Label::OfNamespace(key) if key == CLUSTER_LABEL);
    });
    let scopes = match mentions_cluster {
        true => world.clusters.iter().map(|it| it.subject(&all)).collect(),
        false => cluster.peers(&all),
    };
    select(&[(expression, true)], &scopes, allowance)
}
