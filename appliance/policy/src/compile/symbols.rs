//! Numbers the conditions and port names that rules use.

use picket_model::{Kind, Selector};

use super::budget::Owner;
use super::interner::Interner;
use crate::tables::ConditionId;

/// Holds if any of its selectors does. Clusters never share a condition, so that how one cluster
/// uses it cannot change how another's rules are compiled.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Condition {
    pub owner: Owner,
    pub selectors: Box<[Selector]>,
}

impl Condition {
    fn needs_pod(&self) -> bool {
        self.selectors.iter().all(needs_pod)
    }
}

pub(super) fn needs_pod(selector: &Selector) -> bool {
    selector.required_kind() == Some(Kind::Pod)
}

#[derive(Default)]
pub(super) struct Symbols {
    conditions: Interner<Condition>,
    pub port_names: Interner<str>,
}

impl Symbols {
    pub fn intern(&mut self, owner: Owner, selectors: Vec<Selector>) -> ConditionId {
        if matches!(&selectors[..], [only] if only.is_any()) {
            return ConditionId::NONE;
        }
        let condition = Condition {
            owner,
            selectors: selectors.into(),
        };
        let needs_pod = condition.needs_pod();
        ConditionId::new(self.conditions.intern(condition), needs_pod)
    }

    pub fn selectors(&self, id: ConditionId) -> &[Selector] {
        self.conditions
            .get(id.number())
            .map_or(&[], |it| &it.selectors)
    }

    pub fn conditions(&self) -> impl Iterator<Item = (ConditionId, &Condition)> {
        self.conditions
            .iter()
            .map(|(number, it)| (ConditionId::new(number, it.needs_pod()), it))
    }

    /// Forgets every condition that is not among `used`.
    pub fn keep_conditions(&mut self, used: impl Iterator<Item = ConditionId>) {
        let used = used.filter(|&id| id != ConditionId::NONE);
        self.conditions.keep_only(used.map(ConditionId::number));
    }
}
