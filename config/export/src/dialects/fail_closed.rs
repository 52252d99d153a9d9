//! What becomes of a rule with a condition that a border cannot check, such as a source port.
//!
//! An allow matches nothing. A deny matches as if the condition were absent, and a pass turns into
//! that deny. The notice names the object, the rule and the field.

use compact_str::format_compact;
use picket_model::{Action, Document, Name};

use crate::notice::NoticeKind;

/// The name and action of the rule to write, without the conditions in `fields`. Returns `None` if
/// the rule matches nothing. If `fields` is empty, the rule is unchanged.
pub fn rule(
    origin: &Name,
    name: &str,
    action: Action,
    fields: &[&str],
    out: &mut Document,
) -> Option<(Name, Action)> {
    let (effect, closed) = match action {
        _ if fields.is_empty() => return Some((name.into(), action)),
        Action::Allow => ("the rule allows nothing", None),
        Action::Deny | Action::Reject => ("the rule denies without that condition", Some(action)),
        Action::Pass => (
            "the rule denies instead of passing, without that condition",
            Some(Action::Deny),
        ),
    };
    for field in fields {
        report(origin, name, field, effect, out);
    }
    closed.map(|action| (format_compact!("{name} (failed closed)"), action))
}

/// Reports that an allow has lost one entry of a list of alternatives, and keeps the others.
pub fn entry(origin: &Name, name: &str, field: &str, out: &mut Document) {
    report(origin, name, field, "that entry allows nothing", out);
}

fn report(origin: &Name, name: &str, field: &str, effect: &str, out: &mut Document) {
    let message = format!("{name}: picket cannot check `{field}`, so {effect}");
    NoticeKind::Unenforceable.report(out, origin, message);
}
