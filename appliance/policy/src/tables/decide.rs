//! Combines the matching rules of each tier into a decision.
//!
//! Whether a connection is allowed is unpredictable, so the code avoids branching on it, except to
//! call `on_rule`.

use std::hint::select_unpredictable;

use picket_model::{Action, Port};

use super::tree::{Point, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId};
use crate::locate::RangeIndex;
use crate::{Decision, FinalAction, Location, RuleId};

/// The bits that each [`Hit::action_code`] sets in a builder's `denial`, and what those bits mean.
const DENIALS: [u8; 4] = {
    let mut bits = [0; 4];
    (bits[Action::Deny as usize], bits[Action::Reject as usize]) = (1, 2);
    bits
};
const ACTIONS: [FinalAction; 4] = [
    FinalAction::Allow,
    FinalAction::Deny,
    FinalAction::Reject,
    FinalAction::Deny,
];

impl Tables {
    /// Judges a connection between a source and a destination of one family.
    #[inline]
    pub fn judge(
        &self,
        ranges: &RangeIndex,
        ends: [&Location; 2],
        port: Port,
        on_rule: impl FnMut(RuleId),
    ) -> Decision {
        let mut builder = DecisionBuilder::new(self, on_rule);
        self.walk(ranges, ends, port, &mut builder);
        builder.finish()
    }
}

pub(super) struct DecisionBuilder<'a, F> {
    tables: &'a Tables,
    on_rule: F,
    /// The current tier, and its first match so far.
    tier: TierId,
    hit: Hit,
    /// The first undecided stage. A denial decides all stages.
    stage: u32,
    rule: RuleId,
    denial: u8,
}

impl<'a, F: FnMut(RuleId)> DecisionBuilder<'a, F> {
    #[inline(always)]
    pub fn new(tables: &'a Tables, on_rule: F) -> Self {
        Self {
            tables,
            on_rule,
            tier: TierId { stage: 0, tier: 0 },
            hit: Hit::NONE,
            stage: 0,
            rule: RuleId(tables.stages.len() as u32 - 1),
            denial: 0,
        }
    }

    #[inline(always)]
    pub fn finish(mut self) -> Decision {
        self.close_tier();
        self.default_until(self.end());
        Decision::by(self.rule, ACTIONS[usize::from(self.denial % 4)])
    }

    #[inline(always)]
    fn close_tier(&mut self) {
        let hit = std::mem::replace(&mut self.hit, Hit::NONE);
        let decides = !hit.is(Action::Pass);
        if decides {
            (self.on_rule)(hit.id());
        }
        // Indexing, because the compiler turns a chain of selects back into branches.
        let denial = DENIALS[hit.action_code() as usize];
        self.denial |= denial;
        self.rule = [self.rule, hit.id()][usize::from(decides)];
        self.stage = [self.stage + u32::from(decides), self.end()][usize::from(denial != 0)];
    }

    #[inline(always)]
    fn end(&self) -> u32 {
        self.tables.stages.len() as u32
    }

    /// Applies the defaults of the undecided stages before `end`.
    #[inline(always)]
    fn default_until(&mut self, end: u32) {
        let denial = self.tables.next_denial[self.stage as usize];
        (self.stage..end.min(denial.saturating_add(1))).for_each(|at| (self.on_rule)(RuleId(at)));
        let denies = denial < end;
        self.rule = select_unpredictable(denies, RuleId(denial), self.rule);
        self.denial |= u8::from(denies);
        self.stage = select_unpredictable(denies, self.end(), self.stage.max(end));
    }
}

impl<F: FnMut(RuleId)> Visitor<'_> for DecisionBuilder<'_, F> {
    #[inline(always)]
    fn enter(&mut self, tier: TierId) -> bool {
        if tier != self.tier {
            self.close_tier();
            self.default_until(tier.stage.into());
            self.tier = tier;
        }
        self.stage == u32::from(tier.stage)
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
