//! Lookups in the border stage, which sees a connection to a Service in two ways.

use picket_model::{Action, Port};

use super::filter::{Filter, Filtered};
use super::group::Group;
use super::tree::{Point, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId, ports};
use crate::locate::RangeIndex;
use crate::{FinalAction, Location, RuleId};

/// A connection as the border stage sees it. A rule matches if it matches either destination.
#[derive(Clone, Copy)]
pub(crate) struct BorderView<'a> {
    source: &'a Location,
    /// Set if the client dialled another cluster's Service.
    dialled: Option<(&'a Location, Port)>,
    delivered: Option<(&'a Location, Port)>,
    filter: Filter<'a>,
}

impl Tables {
    /// The view of a connection that reaches `ends[1]` on `port`.
    ///
    /// A Service can list any address as a backend. If the backend is in another cluster than the
    /// Service, the connection must therefore also be allowed as it was dialled.
    pub fn border_view<'a>(
        &self,
        ranges: &RangeIndex,
        [source, destination]: [&'a Location; 2],
        port: Port,
        dialled: Option<(&'a Location, Port)>,
        filter: Filter<'a>,
    ) -> BorderView<'a> {
        let as_dialled = BorderView {
            source,
            dialled,
            delivered: None,
            filter,
        };
        let is_denied = dialled.is_some_and(|(it, _)| it.cluster() != destination.cluster())
            && !self.walk_border(ranges, as_dialled, &mut |_| ());
        BorderView {
            delivered: (!is_denied).then_some((destination, port)),
            ..as_dialled
        }
    }

    /// Searches one group of the border stage.
    pub(super) fn search_border<'a>(
        &self,
        ranges: &RangeIndex,
        tier: TierId,
        group: &'a Group,
        view: BorderView,
        visitor: &mut impl Visitor<'a>,
    ) {
        // The first tier allows what stays inside a cluster. This connection has already left it.
        if tier.tier == 0 && view.dialled.is_some() {
            return;
        }
        for (destination, port) in view.dialled.into_iter().chain(view.delivered) {
            let class = self.class(destination);
            for key in class.names_of(port).chain([ports::numbered(port)]) {
                let query = self.query(ranges, tier, [view.source, destination], key);
                group.search_again(&class.peer, &query, visitor);
            }
        }
    }

    /// Calls `on_match` with the first matching rule of each tier of the border stage, up to the
    /// rule that decides. Returns whether the stage allows.
    pub fn walk_border(
        &self,
        ranges: &RangeIndex,
        view: BorderView,
        on_match: &mut dyn FnMut(RuleId),
    ) -> bool {
        let Some(stage) = self.border_stage else {
            return true;
        };
        let groups = &self.class(view.source).groups[0];
        let groups = &groups[groups.partition_point(|(tier, _)| tier.stage < stage)..];
        let tiers = groups.chunk_by(|a, b| a.0 == b.0);
        for groups in tiers.take_while(|groups| groups[0].0.stage == stage) {
            let mut first = Filtered {
                visitor: FirstMatch {
                    ranks: &self.ranks,
                    hit: Hit::NONE,
                },
                filter: view.filter,
            };
            for (tier, group) in groups {
                self.search_border(ranges, *tier, group, view, &mut first);
            }
            let first = first.visitor;
            if first.hit != Hit::NONE {
                on_match(first.hit.id());
            }
            if !first.hit.is(Action::Pass) {
                return first.hit.is(Action::Allow);
            }
        }
        self.stages[usize::from(stage)].default == FinalAction::Allow
    }
}

/// Keeps the first matching rule of one tier.
struct FirstMatch<'a> {
    ranks: &'a [u32],
    hit: Hit,
}

impl Visitor<'_> for FirstMatch<'_> {
    fn enter(&mut self, _: TierId) -> bool {
        true
    }

    fn hit(&mut self, hit: Hit) {
        self.hit = self.hit.earlier(hit, self.ranks);
    }

    fn tree_v4(&mut self, tree: &Tree<u32>, point: Point<u32>) {
        self.hit(tree.find(&point, |_| true));
    }

    fn tree_v6(&mut self, tree: &Tree<u128>, point: Point<u128>) {
        self.hit(tree.find(&point, |_| true));
    }
}
