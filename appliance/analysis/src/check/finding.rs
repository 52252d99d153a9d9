//! One problem or note that `check` reports.

use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use picket_model::{Name, Notice};
use picket_policy::Citation;
use serde::Serialize;

/// The exporter's notices that are problems.
const PROBLEM_NOTICES: [&str; 4] = [
    "address-conflict",
    "invalid-object",
    "over-limit",
    "priority-tie",
];

picket_model::keywords! {
    pub enum Severity {
        Problem = "problem",
        Note = "note",
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: Name,
    /// The object that the finding is about.
    pub origin: Name,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Citation>,
    /// The first few earlier entries that match the rule's connections first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub covered_by: Vec<Citation>,
}

impl Finding {
    pub(super) fn new(
        severity: Severity,
        kind: &str,
        origin: impl Into<Name>,
        message: String,
    ) -> Self {
        Self {
            severity,
            kind: kind.into(),
            origin: origin.into(),
            message,
            rule: None,
            covered_by: Vec::new(),
        }
    }
}

impl From<&Notice> for Finding {
    fn from(notice: &Notice) -> Self {
        let severity = match PROBLEM_NOTICES.contains(&&*notice.kind) {
            true => Severity::Problem,
            false => Severity::Note,
        };
        Self::new(
            severity,
            &notice.kind,
            &*notice.origin,
            notice.message.clone(),
        )
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]: ", self.severity, Plain(&self.kind))?;
        match &self.rule {
            Some(rule) => rule.fmt(f),
            None => Plain(&self.origin).fmt(f),
        }?;
        writeln!(f, ": {}", Plain(&self.message))?;
        (self.covered_by.iter()).try_for_each(|c| writeln!(f, "    {} by {c}", c.action))
    }
}
