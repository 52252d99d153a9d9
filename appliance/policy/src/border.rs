//! What border rules ask for beyond a decision: limits, audits and expiry.
//!
//! These take a second lookup, so that judging costs nothing more for a policy without them.

use arrayvec::ArrayVec;
use picket_model::{Limit, MAX_AUDITED_RULES, Rule, Timestamp};

use crate::border_index::Watched;
use crate::{Connection, Meters, RuleId, Snapshot};

/// The limited and audited border rules that a connection meets. Each rule of `border.toml` has one
/// id here, however many rules it was resolved into.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BorderMatches {
    /// The rule that allows the connection, if it has a limit. Where different rules allow a
    /// Service's backends, the one with the lowest id.
    pub limit: Option<RuleId>,
    /// The audited rules that would have denied it.
    pub audits: ArrayVec<RuleId, MAX_AUDITED_RULES>,
}

impl Snapshot {
    /// False if [`Self::border_matches`] is always empty.
    #[inline(always)]
    pub fn has_limits_or_audits(&self) -> bool {
        !self.border.watched.is_empty()
    }

    /// The matches of a connection that policy allows. This does not allocate.
    ///
    /// Rules with conditions on requests are passed over, since a later request may fail them.
    #[inline(never)]
    pub fn border_matches(&self, connection: &Connection) -> BorderMatches {
        let mut matches = BorderMatches::default();
        if !self.has_limits_or_audits() || connection.source.is_v6 != connection.destination.is_v6 {
            return matches;
        }
        let on_match = &mut |id: RuleId| match self.border.watched.get(&id) {
            Some(&Watched::Limited(id)) => {
                matches.limit = Some(matches.limit.map_or(id, |other| other.min(id)));
            }
            Some(Watched::Audited(id)) if !matches.audits.contains(id) => {
                // An export has no more audited rules than fit.
                let _ = matches.audits.try_push(*id);
            }
            _ => {}
        };
        let filter = &|hit| self.is_unconditional(hit);
        if let Some(route) = self.route(connection) {
            route.filtered(filter).each_border_match(on_match);
        } else {
            let ends = [&connection.source, &connection.destination];
            let ranges = &self.locator.ranges;
            let view = (self.tables).border_view(ranges, ends, connection.port, None, filter);
            (self.tables).walk_border(ranges, view, on_match);
        }
        matches
    }

    /// Each rule that has a limit, under the id that [`BorderMatches::limit`] gives for it. Ids
    /// change between snapshots, and [`Rule::label`] does not.
    pub fn border_limits(&self) -> impl Iterator<Item = (RuleId, &Rule, Limit)> {
        let rules = self.has_limits_or_audits().then(|| self.rules());
        rules.into_iter().flatten().filter_map(|(id, rule)| {
            let (limit, watched) = (rule.limit()?, self.border.watched.get(&id)?);
            matches!(*watched, Watched::Limited(first) if first == id).then_some((id, rule, limit))
        })
    }

    /// The meters of the limited and audited rules.
    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    /// Gives each limited or audited rule the meter that it had in `earlier`, or a new one.
    pub(crate) fn assign_meters(&self, earlier: &Meters) -> Meters {
        let is_first = |id: &RuleId| {
            let watched = self.border.watched.get(id);
            matches!(watched, Some(Watched::Limited(first) | Watched::Audited(first)) if first == id)
        };
        let rules = self.has_limits_or_audits().then(|| self.rules());
        let rules = rules.into_iter().flatten().filter(|(id, _)| is_first(id));
        earlier.next(rules.map(|(id, rule)| (id, rule.label(), rule.limit())))
    }

    /// When the next border rule expires. This snapshot is out of date from then on.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.border.next_expiry
    }
}
