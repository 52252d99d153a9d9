//! The compiled conditions of every rule that has any.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Action, Name, Pattern, Policy, Regex, Rule, RuleOwners};

use super::automaton::Automaton;
use super::conditions::Conditions;
use crate::RuleId;
use crate::numbering::Numbering;

/// What each automaton costs beside its states, counted in states.
const AUTOMATON_STATES: usize = 64;

/// An expression, and whether it ignores case.
type Source = (Regex, bool);

pub(crate) struct RequestIndex {
    by_rule: HashMap<RuleId, Arc<Conditions>>,
    automata: HashMap<Source, Arc<Automaton>>,
}

/// The rule with which one owner's regular expressions pass their limit.
pub(crate) struct PatternsTooLarge<'a> {
    pub owner: Option<&'a Name>,
    pub origin: &'a Name,
}

impl RequestIndex {
    /// Returns `None` if no rule has conditions. It builds only the automata that `earlier` lacks,
    /// and none if those of one owner would have more than `max_states`.
    pub fn new<'a>(
        policy: &'a Policy,
        rule_ids: &Numbering,
        earlier: Option<&Self>,
        max_states: usize,
    ) -> Result<Option<Self>, PatternsTooLarge<'a>> {
        check_size(policy, max_states)?;
        let mut automata = HashMap::new();
        let mut automaton = |regex: &Regex, ignore_case| {
            let entry = automata.entry((regex.clone(), ignore_case));
            Arc::clone(entry.or_insert_with_key(|source| {
                let built = earlier.and_then(|it| it.automata.get(source)).cloned();
                built.unwrap_or_else(|| Arc::new(Automaton::new(regex, ignore_case)))
            }))
        };
        let (mut by_rule, mut distinct) = (HashMap::new(), HashMap::new());
        for block in rule_ids.in_order() {
            let rules = (block.first..).map(RuleId).zip(&block.document().rules);
            for (id, rule) in rules.filter(|(_, rule)| rule.requests.is_some()) {
                let number = distinct.len() as u32;
                let allows = rule.action == Action::Allow;
                let conditions = distinct
                    .entry((&rule.requests, allows, rule.encrypted_http))
                    .or_insert_with(|| Arc::new(Conditions::new(rule, number, &mut automaton)));
                by_rule.insert(id, conditions.clone());
            }
        }
        Ok((!by_rule.is_empty()).then_some(Self { by_rule, automata }))
    }

    #[inline]
    pub fn conditions(&self, rule: RuleId) -> Option<&Conditions> {
        self.by_rule.get(&rule).map(Arc::as_ref)
    }
}

fn check_size(policy: &Policy, max_states: usize) -> Result<(), PatternsTooLarge<'_>> {
    let owners = RuleOwners::new(policy.stages());
    let (mut counted, mut totals) = (HashSet::new(), HashMap::new());
    for rule in policy.rules().filter(|rule| rule.requests.is_some()) {
        let owner = owners.of_rule(rule);
        let total: &mut usize = totals.entry(owner).or_default();
        for (regex, ignore_case) in sources(rule) {
            if counted.insert((owner, regex, ignore_case)) {
                // Building it also parses its text again.
                *total += AUTOMATON_STATES + regex.size().max(regex.as_str().len());
            }
        }
        if *total > max_states {
            let origin = &rule.origin;
            return Err(PatternsTooLarge { owner, origin });
        }
    }
    Ok(())
}

fn sources(rule: &Rule) -> impl Iterator<Item = (&Regex, bool)> {
    let tests = rule.request_matches().iter().flat_map(|it| it.tests());
    tests.flat_map(|test| {
        test.patterns.iter().filter_map(|pattern| match pattern {
            Pattern::Regex(regex) => Some((regex, test.field.ignores_case())),
            _ => None,
        })
    })
}
