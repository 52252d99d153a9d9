//! Compares the limits, audits and expiry times of border rules. They open and close no path now.

use std::fmt::{self, Display, Formatter};

use indexmap::IndexMap;
use picket_model::{Name, Policy, Ports, Rule, Selector, ServiceName};
use picket_policy::{Citation, Decider};
use serde::Serialize;

picket_model::keywords! {
    pub enum Term {
        Limit = "limit",
        Audit = "audit",
        Expires = "expires",
    }
}

#[derive(Debug, Serialize)]
pub struct TermChange {
    /// As the new policy has it, unless it is gone or has expired.
    pub rule: Citation,
    pub term: Term,
    /// `None` if the rule lacks the term, or is not there.
    pub old: Option<String>,
    pub new: Option<String>,
}

impl Term {
    fn of(self, rule: &Rule) -> Option<String> {
        match self {
            Self::Limit => rule.limit().map(|it| it.to_string()),
            Self::Audit => rule.is_audited().then(|| "true".into()),
            Self::Expires => rule.expires().map(|it| it.to_string()),
        }
    }
}

/// What makes a rule the same in both policies. The line of a rule changes with any edit above it.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Named(&'a Name),
    Unnamed([&'a [Selector]; 2], &'a [Ports], &'a [ServiceName]),
}

pub(super) fn changes(old: &Policy, new: &Policy) -> Vec<TermChange> {
    let mut rules = IndexMap::<Identity, [Vec<&Rule>; 2]>::new();
    for (version, policy) in [(1, new), (0, old)] {
        let border = policy.border_stage().map(|it| &it.name);
        for rule in policy.rules().filter(|it| Some(&it.stage) == border) {
            let identity = match rule.name.is_empty() {
                true => Identity::Unnamed(rule.ends(), &rule.ports, rule.services()),
                false => Identity::Named(&rule.name),
            };
            rules.entry(identity).or_default()[version].push(rule);
        }
    }
    let mut changes = Vec::new();
    for versions in rules.values() {
        for at in 0..versions[0].len().max(versions[1].len()) {
            let pair = versions.each_ref().map(|rules| rules.get(at).copied());
            // A rule that has expired is not there.
            let is_in_force = |rule: &&Rule| rule.expires().is_none_or(|time| time > new.now());
            let Some(rule) = pair.into_iter().rev().flatten().find(is_in_force) else {
                continue;
            };
            for term in [Term::Limit, Term::Audit, Term::Expires] {
                let [old, new] = pair.map(|rule| term.of(rule?));
                if old != new {
                    let rule = Decider::Rule(rule).into();
                    changes.push(TermChange {
                        rule,
                        term,
                        old,
                        new,
                    });
                }
            }
        }
    }
    changes
}

impl Display for TermChange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let unset = match self.term {
            Term::Limit => "none",
            Term::Audit => "false",
            Term::Expires => "never",
        };
        let [old, new] = [&self.old, &self.new].map(|it| it.as_deref().unwrap_or(unset));
        writeln!(f, "~ {}: {} {old} -> {new}", self.rule, self.term)
    }
}
