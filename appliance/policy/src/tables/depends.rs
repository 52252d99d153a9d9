//! Lists the rules that decide the requests of an inspected connection. Only reports need this.

use std::cell::RefCell;

use picket_model::{Action, AllowOrDeny, Port};

use super::filter::Filter;
use super::tree::{Point, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId};
use crate::locate::RangeIndex;
use crate::{FinalAction, Location, RuleId};

/// How one stage decides the requests of a connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageRules {
    /// The rules with conditions on requests, in the order in which they are tried. The last has the
    /// opposite effect to `otherwise`.
    pub rules: Vec<RuleId>,
    /// What happens to a request that matches none.
    pub otherwise: AllowOrDeny,
}

impl Tables {
    /// The stages whose decision depends on the request, for a connection as in
    /// [`Self::judge_backend`]. `is_plain` says which rules have no conditions on requests.
    pub(crate) fn stage_rules(
        &self,
        ranges: &RangeIndex,
        ends: [&Location; 2],
        target: Port,
        dialled: Option<(&Location, Port)>,
        is_plain: Filter,
    ) -> Vec<StageRules> {
        let mut collector = Collector {
            is_plain,
            tier: TierId { stage: 0, tier: 0 },
            hits: RefCell::default(),
        };
        let at_best = &|hit: Hit| is_plain(hit) || hit.is(Action::Allow);
        self.walk_backend(ranges, ends, target, dialled, at_best, &mut collector);
        let mut hits = collector.hits.into_inner();
        hits.sort_by_key(|(tier, hit)| (*tier, self.ranks[hit.id().0 as usize]));
        hits.dedup();
        let stages = hits.chunk_by(|a, b| a.0.stage == b.0.stage);
        stages
            .filter_map(|it| self.one_stage(it, is_plain))
            .collect()
    }

    fn one_stage(&self, hits: &[(TierId, Hit)], is_plain: Filter) -> Option<StageRules> {
        let mut allows = self.stages[usize::from(hits[0].0.stage)].default == FinalAction::Allow;
        let mut rules = Vec::new();
        for tier in hits.chunk_by(|a, b| a.0 == b.0) {
            let tier = tier.iter().map(|(_, hit)| *hit);
            rules.extend(tier.clone().take_while(|&hit| !is_plain(hit)));
            let first_plain = tier.clone().find(|&hit| is_plain(hit));
            if let Some(decider) = first_plain.filter(|hit| !hit.is(Action::Pass)) {
                allows = decider.is(Action::Allow);
                break;
            }
        }
        let last = (rules.iter()).rposition(|hit| hit.is(Action::Allow) != allows)?;
        Some(StageRules {
            rules: rules[..=last].iter().map(|hit| hit.id()).collect(),
            otherwise: match allows {
                true => AllowOrDeny::Allow,
                false => AllowOrDeny::Deny,
            },
        })
    }
}

/// Keeps every rule with conditions that matches, and the first plain rule of each search.
struct Collector<'a> {
    is_plain: Filter<'a>,
    tier: TierId,
    hits: RefCell<Vec<(TierId, Hit)>>,
}

impl Visitor<'_> for Collector<'_> {
    fn enter(&mut self, tier: TierId) -> bool {
        self.tier = tier;
        true
    }

    fn hit(&mut self, hit: Hit) {
        if hit != Hit::NONE {
            self.hits.get_mut().push((self.tier, hit));
        }
    }

    fn tree_v4(&mut self, tree: &Tree<u32>, point: Point<u32>) {
        self.hit(tree.find(&point, |_| true));
    }

    fn tree_v6(&mut self, tree: &Tree<u128>, point: Point<u128>) {
        self.hit(tree.find(&point, |_| true));
    }

    fn takes(&self, hit: Hit) -> bool {
        self.hits.borrow_mut().push((self.tier, hit));
        (self.is_plain)(hit)
    }
}
