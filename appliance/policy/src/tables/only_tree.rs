//! Looks up a batch of connections that one tree decides.
//!
//! With rules on addresses, a burst usually runs between the same two classes, and every walk would
//! end at the same tree. So only the first connection is walked.

use super::decide::DecisionBuilder;
use super::tree::{self, PROBES, Point, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId, ports};
use crate::locate::RangeIndex;
use crate::{Connection, Decision, RuleId};

/// The only tree that has rules for IPv4 between two classes.
pub(crate) struct OnlyTree<'a> {
    tables: &'a Tables,
    tier: TierId,
    tree: &'a Tree<u32>,
}

impl Tables {
    /// The tree that decides all of `connections`, if one does.
    pub fn only_tree(
        &self,
        ranges: &RangeIndex,
        connections: &[Connection],
    ) -> Option<OnlyTree<'_>> {
        let (first, others) = connections.split_first()?;
        let ends = [&first.source, &first.destination];
        let is_alike =
            |it: &Connection| it.source.is_like(ends[0]) && it.destination.is_like(ends[1]);
        // A remap changes the addresses that a stage sees, and a named port is a second search.
        if others.is_empty()
            || ranges.has_remaps
            || !self.class(ends[1]).names.is_empty()
            || !others.iter().all(is_alike)
        {
            return None;
        }
        let mut survey = Survey {
            tier: TierId { stage: 0, tier: 0 },
            searches: 0,
            last: None,
        };
        self.walk(ranges, ends, first.port, &mut survey);
        let (tier, tree) = survey.last.filter(|_| survey.searches == 1)?;
        Some(OnlyTree {
            tables: self,
            tier,
            tree,
        })
    }
}

impl OnlyTree<'_> {
    /// Judges the `connections` that it was found for, of which there are at most [`PROBES`].
    #[inline(always)]
    pub fn judge(
        &self,
        connections: &[Connection],
        mut on_rule: impl FnMut(usize, RuleId),
        mut on_decision: impl FnMut(usize, Decision),
    ) {
        let mut points = [[0; 3]; PROBES];
        for (point, it) in points.iter_mut().zip(connections) {
            let [from, to] = [it.source.bits, it.destination.bits].map(|bits| bits as u32);
            *point = [from, to, ports::numbered(it.port)];
        }
        let hits = tree::find_all(self.tree, &points[..connections.len()]);
        for (at, &hit) in hits[..connections.len()].iter().enumerate() {
            let mut builder = DecisionBuilder::new(self.tables, |id| on_rule(at, id));
            if builder.enter(self.tier) {
                builder.hit(hit);
            }
            on_decision(at, builder.finish());
        }
    }
}

/// Counts the tables and trees that a walk searches.
struct Survey<'a> {
    tier: TierId,
    searches: usize,
    /// The last IPv4 tree.
    last: Option<(TierId, &'a Tree<u32>)>,
}

impl<'a> Visitor<'a> for Survey<'a> {
    fn enter(&mut self, tier: TierId) -> bool {
        self.tier = tier;
        self.searches < 2
    }

    fn hit(&mut self, _: Hit) {
        self.searches += 1;
    }

    fn tree_v4(&mut self, tree: &'a Tree<u32>, _: Point<u32>) {
        self.searches += 1;
        self.last = Some((self.tier, tree));
    }

    fn tree_v6(&mut self, _: &'a Tree<u128>, _: Point<u128>) {
        self.searches += 1;
    }
}
