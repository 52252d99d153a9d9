//! Lookups for a connection that reaches its destination through a Service.

use std::hash::Hash;
use std::sync::Arc;

use picket_model::{End, Port};

use super::bits::Bits;
use super::decide::DecisionBuilder;
use super::filter::{Filter, Filtered};
use super::group::Group;
use super::visitor::Visitor;
use super::{ConditionId, Tables, ports};
use crate::class::ClassId;
use crate::locate::RangeIndex;
use crate::{Decision, Location, RuleId};

/// One part of [`Tables::destination_key`].
#[derive(PartialEq, Eq, Hash)]
enum KeyPart<'a> {
    Names(&'a [(Port, u32)]),
    Condition(ConditionId),
    Rows(u32, &'a Bits),
    Content { tier: u16, hash: u64 },
    Group(*const Group),
}

impl Tables {
    /// Judges a connection to the backend `ends[1]` on its `target` port.
    ///
    /// Given the address and port that were `dialled`, a stage that sees those matches every rule
    /// against them, and only the rules that select pods against the backend. A border stage is
    /// given its [`Self::border_view`].
    pub fn judge_backend(
        &self,
        ranges: &RangeIndex,
        ends: [&Location; 2],
        target: Port,
        dialled: Option<(&Location, Port)>,
        filter: Filter,
        on_rule: impl FnMut(RuleId),
    ) -> Decision {
        let visitor = DecisionBuilder::new(self, on_rule);
        let mut builder = Filtered { visitor, filter };
        self.walk_backend(ranges, ends, target, dialled, filter, &mut builder);
        builder.visitor.finish()
    }

    /// The walk of [`Self::judge_backend`]. `filter` decides only the border stage's view.
    pub(super) fn walk_backend<'a>(
        &'a self,
        ranges: &RangeIndex,
        ends: [&Location; 2],
        target: Port,
        dialled: Option<(&Location, Port)>,
        filter: Filter,
        visitor: &mut impl Visitor<'a>,
    ) {
        let border_view = self.border_view(ranges, ends, target, dialled, filter);
        let mut groups = self.groups(ends);
        while let Some((&(tier, ref group), peer)) = groups.next_with_peer() {
            if !visitor.enter(tier) {
                continue;
            }
            if Some(tier.stage) == self.border_stage {
                self.search_border(ranges, tier, group, border_view, visitor);
                continue;
            }
            let queries = |destination, port| {
                let keys = self
                    .class(destination)
                    .names_of(port)
                    .chain([ports::numbered(port)]);
                keys.map(move |key| self.query(ranges, tier, [ends[0], destination], key))
            };
            let stage = self.stages[usize::from(tier.stage)];
            match dialled.filter(|_| stage.sees_dialled && stage.subject == End::Source) {
                None => {
                    queries(ends[1], target).for_each(|it| group.search_again(peer, &it, visitor))
                }
                Some((address, port)) => {
                    let dialled_peer = &self.class(address).peer;
                    queries(address, port)
                        .for_each(|it| group.search_again(dialled_peer, &it, visitor));
                    queries(ends[1], target)
                        .for_each(|it| group.search_by_peer::<true>(peer, &it, visitor));
                }
            }
        }
    }

    /// Whether `source` is the subject of a rule or isolation of a source-subject `stage`.
    pub fn has_rules_for(&self, source: &Location, stage: u16) -> bool {
        let groups = &self.class(source).groups[0];
        let first = groups.partition_point(|(tier, _)| tier.stage < stage);
        groups
            .get(first)
            .is_some_and(|(tier, _)| tier.stage == stage)
    }

    /// If two classes have equal keys, `stage` takes the same action on both as a destination,
    /// unless an address range tells them apart. The deciding rule may differ.
    pub fn destination_key(&self, class: ClassId, stage: u16) -> impl Hash + Eq + '_ {
        let class = &self.classes[class.0 as usize];
        let mut key = vec![KeyPart::Names(&class.names)];
        if self.stages[usize::from(stage)].subject == End::Source {
            let met = class.peer.conditions.iter().copied();
            let used = met.filter(|&it| self.destination_conditions.contains(&(stage, it)));
            key.extend(used.map(KeyPart::Condition));
            let rows = class.peer.rows.iter().flat_map(|rows| rows.iter());
            key.extend(
                rows.filter(|it| it.stage == stage)
                    .map(|it| KeyPart::Rows(it.table, &it.rows)),
            );
            return key;
        }
        let tiers = class.groups[1].chunk_by(|a, b| a.0 == b.0);
        for groups in tiers.filter(|groups| groups[0].0.stage == stage) {
            let contents: Option<Vec<_>> = groups.iter().map(|(_, group)| group.content).collect();
            match contents.filter(|all| all.len() == 1 || all.iter().all(|it| it.only_allows)) {
                Some(mut contents) => {
                    contents.sort_unstable();
                    contents.dedup();
                    let tier = groups[0].0.tier;
                    key.extend(contents.iter().map(|it| KeyPart::Content {
                        tier,
                        hash: it.hash,
                    }));
                }
                None => key.extend(
                    groups
                        .iter()
                        .map(|(_, group)| KeyPart::Group(Arc::as_ptr(group))),
                ),
            }
        }
        key
    }
}
