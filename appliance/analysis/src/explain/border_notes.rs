//! Adds to an answer the audits, limit and expiry of the border rules that it meets.

use picket_model::AllowOrDeny;
use picket_policy::{Citation, Connection, Decider, RuleId, Snapshot};

use super::answer::Answer;

/// `deciders` is empty if no rule was asked.
pub(super) fn add(
    snapshot: &Snapshot,
    connection: &Connection,
    deciders: &[RuleId],
    answer: &mut Answer,
) {
    if deciders.is_empty() {
        return;
    }
    let rule = |id| match snapshot.decider(id)? {
        Decider::Rule(rule) => Some(rule),
        _ => None,
    };
    let matches = snapshot.border_matches(connection);
    for audit in matches.audits.iter().map(|&id| Citation::of(snapshot, id)) {
        answer
            .notes
            .push(format!("It would be denied by {audit}, which only audits."));
        answer.audits.push(audit);
    }
    if answer.verdict == AllowOrDeny::Allow
        && let Some(rule) = matches.limit.and_then(rule)
        && let Some(limit) = rule.limit()
    {
        answer
            .notes
            .push(format!("{} is limited to {limit}.", rule.title()));
    }
    for rule in deciders.iter().filter_map(|&id| rule(id)) {
        let note = |time| format!("{} expires at {time}.", rule.title());
        answer.notes.extend(rule.expires().map(note));
    }
}
