//! Turns the matching rules of each tier into a decision.

use super::tree::{Point, Tree};
use super::walk::Visitor;
use super::{Hit, Tables, TierId};
use crate::{Decision, RuleId, Ruling};

pub(super) struct Tally<'a, F> {
    tables: &'a Tables,
    on_rule: F,
    /// The tier in hand, and its first match so far.
    tier: TierId,
    hit: Hit,
    /// The stages before this one are decided. After a denial that is all of them.
    stage: usize,
    rule: RuleId,
    ruling: Ruling,
}

impl<'a, F: FnMut(RuleId)> Tally<'a, F> {
    #[inline(always)]
    pub fn new(tables: &'a Tables, on_rule: F) -> Self {
        Self {
            tables,
            on_rule,
            tier: TierId { stage: 0, tier: 0 },
            hit: Hit::NONE,
            stage: 0,
            rule: RuleId(tables.stages.len() as u32 - 1),
            ruling: Ruling::Allow,
        }
    }

    #[inline(always)]
    pub fn finish(mut self) -> Decision {
        self.close_tier();
        self.default_until(self.tables.stages.len());
        Decision::by(self.rule, self.ruling)
    }

    #[inline(always)]
    fn close_tier(&mut self) {
        let hit = std::mem::replace(&mut self.hit, Hit::NONE);
        if let Some(ruling) = Ruling::of(hit.action()) {
            (self.on_rule)(hit.id());
            (self.rule, self.ruling) = (hit.id(), ruling);
            self.stage = if ruling == Ruling::Allow {
                self.stage + 1
            } else {
                usize::MAX
            };
        }
    }

    /// Lets the undecided stages before `end` take their defaults.
    #[inline(always)]
    fn default_until(&mut self, end: usize) {
        while self.stage < end {
            let (id, ruling) = (
                RuleId(self.stage as u32),
                self.tables.stages[self.stage].default,
            );
            (self.on_rule)(id);
            self.stage += 1;
            if ruling != Ruling::Allow {
                (self.rule, self.ruling, self.stage) = (id, ruling, usize::MAX);
            }
        }
    }
}

impl<F: FnMut(RuleId)> Visitor<'_> for Tally<'_, F> {
    #[inline(always)]
    fn enter(&mut self, tier: TierId) -> bool {
        if tier != self.tier {
            self.close_tier();
            self.default_until(tier.stage.into());
            self.tier = tier;
        }
        self.stage == usize::from(tier.stage)
    }

    #[inline(always)]
    fn hit(&mut self, hit: Hit) {
        self.hit = self.hit.earlier(hit, &self.tables.ranks);
    }

    #[inline(always)]
    fn tree_v4(&mut self, tree: &Tree<u32>, point: Point<u32>) {
        self.hit(tree.find(&point, |_| true));
    }

    #[inline(always)]
    fn tree_v6(&mut self, tree: &Tree<u128>, point: Point<u128>) {
        self.hit(tree.find(&point, |_| true));
    }
}
