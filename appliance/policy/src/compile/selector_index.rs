//! Finds the selectors that an endpoint may match, without trying them all.
//!
//! Each selector is filed under two facts that it demands: one about where the endpoint is, and one
//! about the endpoint itself. An endpoint is tried only against the selectors under its own facts.

use hashbrown::HashMap;
use picket_model::Selector;

use super::budget::{Account, Excess};
use super::facts::{Demands, Fact, Facts, Signature};
use super::symbols::Symbols;
use crate::condition::Candidate;
use crate::tables::ConditionId;

/// A selector that would be filed under more pairs of facts is filed under single facts.
const MAX_PAIRS: usize = 64;

/// The steps that it costs to number and file one fact.
const FACT_STEPS: usize = 8;

/// A condition, and the position of one of its selectors.
pub(super) type Filed = (ConditionId, u32);

/// The key of one list of selectors.
pub(super) type Bucket = (Fact, Fact);

#[derive(Default)]
pub(super) struct SelectorIndex(HashMap<Bucket, Vec<Filed>>);

impl SelectorIndex {
    /// Files `conditions`, and calls `on_tested` with each and the facts that it tests.
    pub fn new(
        conditions: &[ConditionId],
        symbols: &Symbols,
        facts: &mut Facts,
        account: &mut Account,
        mut on_tested: impl FnMut(ConditionId, &mut Vec<Fact>),
    ) -> Result<Self, Excess> {
        let (mut demand, mut selectors, mut tested) =
            (HashMap::<Fact, u64>::new(), Vec::new(), Vec::new());
        for &id in conditions {
            tested.clear();
            for (selector, at) in symbols.selectors(id).iter().zip(0..) {
                account.spend(filing_steps(selector))?;
                let demands = facts.read(selector, &mut tested);
                for fact in demands.iter().flatten().flatten() {
                    *demand.entry(*fact).or_default() += 1;
                }
                selectors.push(((id, at), demands));
            }
            on_tested(id, &mut tested);
        }
        let mut index = Self::default();
        for (selector, demands) in selectors {
            let mut rarest = demands.each_ref().map(|demands| rarest(demands, &demand));
            if rarest[0].len() * rarest[1].len() > MAX_PAIRS {
                rarest[usize::from(rarest[1].len() < rarest[0].len())] = &[Fact::ANY];
            }
            account.spend(rarest[0].len() * rarest[1].len())?;
            for &outer in rarest[0] {
                for &inner in rarest[1] {
                    index.0.entry((outer, inner)).or_default().push(selector);
                }
            }
        }
        Ok(index)
    }

    /// The buckets that hold the selectors which an endpoint with `signature` may match.
    pub fn buckets(
        &self,
        signature: &Signature,
        account: &mut Account,
    ) -> Result<Vec<Bucket>, Excess> {
        let (mut lists, mut buckets) =
            (signature.split_inclusive(|&it| it == Fact::ANY), Vec::new());
        while let (Some(outer), Some(inner)) = (lists.next(), lists.next()) {
            account.spend(outer.len() * inner.len())?;
            let pairs = outer
                .iter()
                .flat_map(|&o| inner.iter().map(move |&i| (o, i)));
            buckets.extend(pairs.filter(|pair| self.0.contains_key(pair)));
        }
        buckets.sort_unstable();
        buckets.dedup();
        Ok(buckets)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self, buckets: &[Bucket]) -> usize {
        buckets.iter().map(|bucket| self.0[bucket].len()).sum()
    }

    pub fn selectors(&self, buckets: &[Bucket]) -> impl Iterator<Item = Filed> {
        buckets.iter().flat_map(|bucket| &self.0[bucket]).copied()
    }

    /// Removes from `buckets` the selectors of the conditions that `is_removed` picks.
    pub fn remove(&mut self, buckets: &[Bucket], is_removed: impl Fn(&ConditionId) -> bool) {
        for &bucket in buckets {
            (self.0.entry(bucket).or_default()).retain(|(id, _)| !is_removed(id));
        }
    }

    /// The conditions in `buckets` that `candidate` meets, sorted.
    pub fn met_by(
        &self,
        buckets: &[Bucket],
        candidate: Candidate,
        symbols: &Symbols,
        account: &mut Account,
    ) -> Result<Vec<ConditionId>, Excess> {
        let mut met = Vec::new();
        for (id, at) in self.selectors(buckets) {
            if meets(candidate, &symbols.selectors(id)[at as usize], account)? {
                met.push(id);
            }
        }
        met.sort_unstable();
        met.dedup();
        Ok(met)
    }
}

fn filing_steps(selector: &Selector) -> usize {
    let mut steps = 0;
    selector.walk(&mut |it| {
        steps += FACT_STEPS * (2 + it.tags.len()) + it.labels.bytes() + it.namespace_labels.bytes()
    });
    steps
}

/// The list of facts that the fewest selectors demand.
fn rarest<'a>(demands: &'a Demands, demand: &HashMap<Fact, u64>) -> &'a [Fact] {
    let total = |facts: &&Vec<Fact>| facts.iter().map(|fact| demand[fact]).sum::<u64>();
    demands
        .iter()
        .min_by_key(total)
        .map_or(&[Fact::ANY], Vec::as_slice)
}

/// Evaluates one selector, and charges `account` for it.
pub(super) fn meets(
    candidate: Candidate,
    selector: &Selector,
    account: &mut Account,
) -> Result<bool, Excess> {
    let mut steps = 0;
    selector.walk(&mut |it| {
        let [first, second] = it.label_selectors().map(|it| it.len() + it.substrings());
        steps += 1 + first + second + it.tags.len();
    });
    account.spend(steps)?;
    Ok(candidate.meets(selector))
}
