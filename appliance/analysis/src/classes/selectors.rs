//! Iterates over the selectors of a policy.

use indexmap::IndexSet;
use picket_model::{Name, Policy, Selector};

/// The selectors of every rule and isolation, each with the name of its stage.
pub(super) fn written_selectors(policy: &Policy) -> impl Iterator<Item = (&Name, &Selector)> {
    let rules = policy.rules();
    let rules = rules.flat_map(|r| [(&r.stage, &r.from), (&r.stage, &r.to)]);
    let lists = rules.chain(policy.isolations().map(|i| (&i.stage, &i.subjects)));
    lists.flat_map(|(stage, selectors)| selectors.iter().map(move |selector| (stage, selector)))
}

/// Visits every distinct selector of `policy`, including those inside `except`.
pub(super) fn each_selector<'a>(policy: &'a Policy, visit: &mut impl FnMut(&'a Selector)) {
    let distinct: IndexSet<&Selector> = written_selectors(policy).map(|(_, s)| s).collect();
    distinct.iter().for_each(|selector| selector.walk(visit));
}
