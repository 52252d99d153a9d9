//! Explains why no connection across the border reaches a rule.

use picket_model::{Action, Constraint, End, Rule, Selector, Stage};
use picket_policy::{Citation, Snapshot};

use super::finding::{Finding, Severity};
use super::reach::{self, Level, Reach};
use super::through_services::ThroughServices;
use crate::Family;
use crate::classes::{AddressClasses, SelectorId};
use crate::limit::{Budget, TooLarge};
use crate::stage::{Entry, StagePlan};

/// A finding names at most this many of the entries that cover its rule.
const MAX_COVERS: usize = 10;

/// The severity, kind and message of a finding about a rule.
type Diagnosis = (Severity, &'static str, String);

pub(super) fn check(space: &AddressClasses, findings: &mut Vec<Finding>) -> Result<(), TooLarge> {
    let (mut budget, mut services_budget) = (Budget::new(), Budget::new());
    let services = ThroughServices::new(space);
    for plan in StagePlan::all(space) {
        let mut isolating = vec![false; plan.stage.tiers.len()];
        for isolation in plan.entries.iter().filter(|entry| entry.rule.is_none()) {
            isolating[isolation.tier] = true;
        }
        let reaches = plan
            .entries
            .iter()
            .zip(reach::of(space, &plan, &mut budget)?);
        let rules = reaches.filter_map(|(entry, reach)| Some((entry.rule?, entry, reach)));
        let is_own = |rule: &Rule| plan.stage.border && rule.tier == Stage::INSIDE_TIER;
        let rules = rules.filter(|(rule, ..)| why_impossible(rule).is_none() && !is_own(rule));
        for pieces in Vec::from_iter(rules).chunk_by(|a, b| are_one_rule(a.0, b.0)) {
            let most_used = pieces.iter().max_by_key(|(.., reach)| reach.level);
            let (rule, entry, reach) = most_used.expect("a chunk is never empty");
            // Past the budget, a finding holds for direct connections.
            let mut is_reached = |it| {
                services
                    .reach(&plan, it, &mut services_budget)
                    .unwrap_or(false)
            };
            let diagnosis = match reach.level {
                Level::Border => continue,
                Level::Covered if pieces.iter().any(|piece| is_reached(piece.1)) => continue,
                Level::Local => local(rule),
                Level::FuturePods => note("unused", "no pod that exists now reaches it"),
                Level::Covered => covered(&plan, entry, reach, &isolating),
                Level::Unmatched => note("unused", why_unmatched(space, &plan, entry)),
            };
            let covers = reach
                .covers
                .iter()
                .filter(|_| reach.level == Level::Covered);
            let covers = covers.map(|&cover| Citation::of(space.snapshot, plan.entry(cover).id));
            findings.push(Finding {
                covered_by: covers.take(MAX_COVERS).collect(),
                ..finding(Citation::of(space.snapshot, entry.id), diagnosis)
            });
        }
    }
    Ok(())
}

/// The rules that could match nothing, whatever pods there were.
pub(super) fn impossible(snapshot: &Snapshot) -> Vec<Finding> {
    let rules = Vec::from_iter(snapshot.rules());
    let findings = rules
        .chunk_by(|a, b| are_one_rule(a.1, b.1))
        .filter_map(|pieces| {
            pieces
                .iter()
                .try_for_each(|(_, rule)| why_impossible(rule).map(drop))?;
            let (id, rule) = pieces[0];
            let message = format!("it can never match: {}", why_impossible(rule)?);
            let diagnosis = (Severity::Problem, "never-matches", message);
            Some(finding(Citation::of(snapshot, id), diagnosis))
        });
    findings.collect()
}

/// Whether both were resolved from one border rule, which names a Service.
fn are_one_rule(one: &Rule, other: &Rule) -> bool {
    one.border.is_some() && other.border.is_some() && one.label() == other.label()
}

fn finding(rule: Citation, (severity, kind, message): Diagnosis) -> Finding {
    Finding {
        rule: Some(rule.clone()),
        ..Finding::new(severity, kind, rule.origin.unwrap_or_default(), message)
    }
}

fn note(kind: &'static str, message: &str) -> Diagnosis {
    (Severity::Note, kind, message.into())
}

/// A local rule is normal in a cluster's policies, since its network plugin enforces them too. A
/// rule that names only addresses was written for the border, so there it is a problem.
fn local(rule: &Rule) -> Diagnosis {
    let mut selectors = rule.from.iter().chain(&rule.to);
    if selectors.all(|s| s.cidr.is_some() && s.required_kind().is_none()) {
        let message = "it decides only between addresses of one cluster, whose traffic never crosses the border";
        return (Severity::Problem, "never-matches", message.into());
    }
    note("local", "it decides only inside one cluster")
}

fn covered(plan: &StagePlan, entry: &Entry, reach: &Reach, isolating: &[bool]) -> Diagnosis {
    let effect = |entry: &Entry| match entry.action() {
        Action::Reject => Action::Deny,
        action => action,
    };
    let covers = || reach.covers.iter().map(|&cover| plan.entry(cover));
    // A tier with isolations is meant to override later tiers for its subjects.
    let overrides = |cover: &Entry| cover.tier < entry.tier && isolating[cover.tier];
    if covers().all(|cover| effect(cover) == effect(entry)) {
        note(
            "redundant",
            "earlier rules already give all of its connections the same action",
        )
    } else if covers().any(overrides) {
        note("overridden", "an earlier tier decides for its subjects")
    } else {
        let action = entry.action();
        let message =
            format!("its `{action}` never applies: earlier rules match all of its connections");
        (Severity::Problem, "shadowed", message)
    }
}

fn why_unmatched(space: &AddressClasses, plan: &StagePlan, entry: &Entry) -> &'static str {
    let is_empty = |list: &[SelectorId]| list.iter().all(|&id| space.selected(id).is_empty());
    let (sources, destinations) = match plan.stage.subject {
        End::Source => (&entry.subjects, &entry.peers),
        End::Destination => (&entry.peers, &entry.subjects),
    };
    match (is_empty(sources), is_empty(destinations)) {
        (true, true) => "it selects no source and no destination now",
        (true, false) => "it selects no source now",
        (false, true) => "it selects no destination now",
        (false, false) => "its ends share no address family, or no destination has its port names",
    }
}

fn why_impossible(rule: &Rule) -> Option<&'static str> {
    let ends = [&rule.from, &rule.to];
    if ends
        .iter()
        .any(|end| !end.is_empty() && end.iter().all(contradicts_itself))
    {
        return Some("its selector contradicts itself");
    }
    let admits = |end: &[Selector], family| {
        end.is_empty()
            || (end.iter()).any(|s| s.cidr.is_none_or(|c| Family::of(c.first()) == family))
    };
    if !Family::BOTH
        .iter()
        .any(|&f| ends.iter().all(|end| admits(end, f)))
    {
        return Some("one end is IPv4 and the other IPv6");
    }
    None
}

fn contradicts_itself(selector: &Selector) -> bool {
    let mut labels = selector
        .labels
        .iter()
        .chain(selector.namespace_labels.iter());
    let removes_all = |except: &Selector| {
        except.is_any() || selector.cidr.is_some() && except.as_cidr() == selector.cidr
    };
    labels.any(|(_, constraint)| admits_nothing(constraint))
        || selector.except.iter().any(removes_all)
}

fn admits_nothing(constraint: &Constraint) -> bool {
    let values = constraint.one_of.as_ref();
    values.is_some_and(|values| !values.iter().any(|value| constraint.admits(Some(value))))
}
