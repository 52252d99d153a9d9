//! Walks that pass over some of the rules that match.

use picket_model::Port;

use super::decide::DecisionBuilder;
use super::tree::{Point, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId};
use crate::locate::RangeIndex;
use crate::{Decision, Location, RuleId};

/// Says whether a matching row of a bit table counts. It is not asked about other rules.
pub(crate) type Filter<'a> = &'a dyn Fn(Hit) -> bool;

pub(super) struct Filtered<'f, V> {
    pub visitor: V,
    pub filter: Filter<'f>,
}

impl<'a, V: Visitor<'a>> Visitor<'a> for Filtered<'_, V> {
    #[inline(always)]
    fn enter(&mut self, tier: TierId) -> bool {
        self.visitor.enter(tier)
    }

    #[inline(always)]
    fn hit(&mut self, hit: Hit) {
        self.visitor.hit(hit);
    }

    #[inline(always)]
    fn tree_v4(&mut self, tree: &'a Tree<u32>, point: Point<u32>) {
        self.visitor.tree_v4(tree, point);
    }

    #[inline(always)]
    fn tree_v6(&mut self, tree: &'a Tree<u128>, point: Point<u128>) {
        self.visitor.tree_v6(tree, point);
    }

    #[inline(always)]
    fn takes(&self, hit: Hit) -> bool {
        (self.filter)(hit)
    }
}

impl Tables {
    /// Like [`Self::judge`], with the rules that `filter` takes.
    pub fn judge_filtered(
        &self,
        ranges: &RangeIndex,
        ends: [&Location; 2],
        port: Port,
        filter: Filter,
        on_rule: &mut dyn FnMut(RuleId),
    ) -> Decision {
        let visitor = DecisionBuilder::new(self, on_rule);
        let mut filtered = Filtered { visitor, filter };
        self.walk(ranges, ends, port, &mut filtered);
        filtered.visitor.finish()
    }

    /// Whether either end is the subject of a row of a bit table. If not, no filter has any effect.
    #[inline(never)]
    pub fn has_rows(&self, ends: [&Location; 2]) -> bool {
        let mut groups = (0..2).flat_map(|end| &*self.class(ends[end]).groups[end]);
        groups.any(|(_, group)| group.content.is_none())
    }
}
