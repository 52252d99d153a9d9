//! Indexes the border rules that have a limit, an audit or an expiry.

use hashbrown::HashMap;
use picket_model::{Policy, Timestamp};

use crate::RuleId;
use crate::numbering::Numbering;

/// A limited or audited rule, under the id of the first of the rules that it was resolved into.
#[derive(Clone, Copy)]
pub(crate) enum Watched {
    Limited(RuleId),
    Audited(RuleId),
}

#[derive(Default)]
pub(crate) struct BorderIndex {
    pub watched: HashMap<RuleId, Watched>,
    pub next_expiry: Option<Timestamp>,
}

impl BorderIndex {
    pub fn new(policy: &Policy, rule_ids: &Numbering) -> Self {
        let mut index = Self::default();
        if policy.border_stage().is_none() {
            return index;
        }
        let mut first_ids = HashMap::new();
        for block in rule_ids.in_order() {
            let rules = (block.first..).map(RuleId).zip(&block.document().rules);
            for (id, rule) in rules.filter(|(_, rule)| rule.border.is_some()) {
                let first = *first_ids.entry(rule.label()).or_insert(id);
                if rule.is_audited() {
                    index.watched.insert(id, Watched::Audited(first));
                } else if rule.limit().is_some() {
                    index.watched.insert(id, Watched::Limited(first));
                }
                index.next_expiry = index.next_expiry.into_iter().chain(rule.expires()).min();
            }
        }
        index
    }
}
