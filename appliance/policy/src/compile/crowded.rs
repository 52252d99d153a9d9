//! Evaluates crowded conditions: those that match the same endpoints as many others.
//!
//! Trying each on every endpoint would cost their product. But endpoints that have the same common
//! facts differ only in the few conditions that test their rare facts. So the first such endpoint
//! is evaluated in full, as a baseline, and each later one as its differences from that.

use hashbrown::HashMap;

use super::budget::{Account, Excess};
use super::facts::{Fact, Facts, Signature};
use super::selector_index::{SelectorIndex, meets};
use super::symbols::Symbols;
use crate::condition::Candidate;
use crate::tables::ConditionId;

/// A fact is rare if the conditions that test it are at most this fraction of those to be tried.
const RARE: usize = 16;

/// The crowded conditions that an endpoint meets.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Met {
    pub baseline: Option<usize>,
    /// The conditions on which it differs from the baseline, or without one, all that it meets.
    pub differences: Vec<ConditionId>,
}

struct Baseline {
    rare: Vec<Fact>,
    /// Sorted.
    met: Vec<ConditionId>,
}

#[derive(Default)]
pub(super) struct Crowded {
    index: SelectorIndex,
    tested_by: HashMap<Fact, Vec<ConditionId>>,
    baselines: Vec<Baseline>,
    by_common_facts: HashMap<Vec<Fact>, usize>,
}

impl Crowded {
    pub fn new(
        conditions: &[ConditionId],
        symbols: &Symbols,
        facts: &mut Facts,
        account: &mut Account,
    ) -> Result<Self, Excess> {
        let mut tested_by = HashMap::<Fact, Vec<ConditionId>>::new();
        let index = SelectorIndex::new(conditions, symbols, facts, account, |id, tested| {
            tested.sort_unstable();
            tested.dedup();
            tested
                .iter()
                .for_each(|&fact| tested_by.entry(fact).or_default().push(id));
        })?;
        Ok(Self {
            index,
            tested_by,
            ..Self::default()
        })
    }

    /// The conditions that a baseline meets.
    pub fn baseline(&self, at: usize) -> &[ConditionId] {
        &self.baselines[at].met
    }

    pub fn met_by(
        &mut self,
        signature: &Signature,
        candidate: Candidate,
        symbols: &Symbols,
        account: &mut Account,
    ) -> Result<Met, Excess> {
        if self.index.is_empty() {
            return Ok(Met::default());
        }
        let buckets = self.index.buckets(signature, account)?;
        let full_cost = self.index.count(&buckets);
        let testers = |fact: &Fact| self.tested_by.get(fact).map_or(&[][..], Vec::as_slice);
        let cost = |facts: &[Fact]| facts.iter().map(|it| testers(it).len()).sum::<usize>();
        let relevant = signature
            .iter()
            .filter(|&it| *it == Fact::ANY || !testers(it).is_empty());
        let is_rare = |fact: &Fact| *fact != Fact::ANY && testers(fact).len() <= full_cost / RARE;
        let (rare, common): (Vec<Fact>, Vec<Fact>) = relevant.copied().partition(is_rare);

        let known = self.by_common_facts.get(&common).copied();
        if let Some(at) =
            known.filter(|&at| cost(&rare) + cost(&self.baselines[at].rare) < full_cost)
        {
            let baseline = &self.baselines[at];
            let mut suspects: Vec<_> = (rare.iter().chain(&baseline.rare))
                .flat_map(testers)
                .copied()
                .collect();
            account.spend(suspects.len())?;
            suspects.sort_unstable();
            suspects.dedup();
            let mut differences = Vec::new();
            for id in suspects {
                if meets_any(candidate, id, symbols, account)?
                    != baseline.met.binary_search(&id).is_ok()
                {
                    differences.push(id);
                }
            }
            return Ok(Met {
                baseline: Some(at),
                differences,
            });
        }

        let met = self.index.met_by(&buckets, candidate, symbols, account)?;
        if known.is_some() || full_cost < RARE || 2 * cost(&rare) >= full_cost {
            return Ok(Met {
                baseline: None,
                differences: met,
            });
        }
        let at = self.baselines.len();
        self.baselines.push(Baseline { rare, met });
        self.by_common_facts.insert(common, at);
        Ok(Met {
            baseline: Some(at),
            differences: Vec::new(),
        })
    }
}

fn meets_any(
    candidate: Candidate,
    id: ConditionId,
    symbols: &Symbols,
    account: &mut Account,
) -> Result<bool, Excess> {
    for selector in symbols.selectors(id) {
        if meets(candidate, selector, account)? {
            return Ok(true);
        }
    }
    Ok(false)
}
