//! Finds what is wrong with a valid policy.
//!
//! A problem is a contradiction between what someone wrote and what will happen. What healthy
//! clusters are full of, such as rules for their own traffic or for pods that are scaled to zero,
//! is only a note.

mod addresses;
mod reach;
mod rules;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use picket_model::{Name, Notice, Policy};
use picket_policy::Citation;
use serde::Serialize;

use crate::space::{self, Space, Spans};

/// The exporter's notices that are problems.
const GRAVE_NOTICES: [&str; 3] = ["address-conflict", "invalid-object", "priority-tie"];

/// How many notes of one kind the text form shows, unless asked for all.
const NOTES_SHOWN: usize = 5;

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
    /// The object that it is about.
    pub origin: Name,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Citation>,
    /// The first few earlier entries that take the rule's connections.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub covered_by: Vec<Citation>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub problems: usize,
    pub notes: usize,
    /// Problems first.
    pub findings: Vec<Finding>,
    pub stand_ins: bool,
    /// Whether the text form shows every note.
    #[serde(skip)]
    pub shows_all: bool,
}

/// A policy that is too large to follow in full gets a note of kind `incomplete`.
pub fn check(policy: &Policy) -> Report {
    let snapshot = space::compile(policy);
    let mut findings: Vec<Finding> = policy.notices().map(Finding::from).collect();
    findings.extend(addresses::shared(policy));
    findings.extend(rules::impossible(&snapshot));
    let spans = Spans::of(&[policy]);
    let space = Space::new(&snapshot, &spans);
    if let Err(cause) = space.and_then(|space| rules::check(&space, &mut findings)) {
        let message = format!("not every rule was checked for shadowing and use, since {cause}");
        findings.push(Finding::new(
            Severity::Note,
            "incomplete",
            "policy",
            message,
        ));
    }
    findings.sort_by(|a, b| (a.severity, &a.kind).cmp(&(b.severity, &b.kind)));
    let problems = findings.partition_point(|finding| finding.severity == Severity::Problem);
    Report {
        problems,
        notes: findings.len() - problems,
        findings,
        stand_ins: crate::has_stand_ins(policy),
        shows_all: false,
    }
}

impl Finding {
    fn new(severity: Severity, kind: &str, origin: impl Into<Name>, message: String) -> Self {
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
        let severity = match GRAVE_NOTICES.contains(&&*notice.kind) {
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

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut notes = BTreeMap::<&Name, Vec<&Finding>>::new();
        for finding in &self.findings {
            match finding.severity {
                Severity::Problem => finding.fmt(f)?,
                Severity::Note => notes.entry(&finding.kind).or_default().push(finding),
            }
        }
        for (kind, notes) in notes {
            let shown = if self.shows_all {
                notes.len()
            } else {
                NOTES_SHOWN
            };
            notes.iter().take(shown).try_for_each(|note| note.fmt(f))?;
            if let more @ 1.. = notes.len().saturating_sub(shown) {
                writeln!(
                    f,
                    "note[{}]: and {more} more, which --all lists",
                    Plain(kind)
                )?;
            }
        }
        let plural = |count| if count == 1 { "" } else { "s" };
        let (problems, notes) = (self.problems, self.notes);
        writeln!(
            f,
            "{problems} problem{}, {notes} note{}",
            plural(problems),
            plural(notes)
        )
    }
}
