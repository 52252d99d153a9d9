//! Finds mistakes in a valid policy.
//!
//! A finding is a problem if the policy will not do what its author wrote. It is only a note if it is
//! common in healthy clusters, such as a rule for traffic inside the cluster or for a workload that
//! is scaled to zero.

mod addresses;
mod expiry;
mod finding;
mod reach;
mod rules;
mod services;
mod through_services;

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use picket_model::{Name, Policy};
use serde::Serialize;

pub use finding::{Finding, Severity};

use crate::classes::{self, AddressClasses, Spans};

/// How many notes of one kind the text form shows, unless asked for all.
const NOTES_SHOWN: usize = 5;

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

/// A policy that is too large to analyse completely gets a note of kind `incomplete`.
pub fn check(policy: &Policy) -> Report {
    let snapshot = classes::compile(policy);
    let policy = snapshot.policy();
    let mut findings: Vec<Finding> = policy.notices().map(Finding::from).collect();
    findings.extend(addresses::shared(policy));
    findings.extend(expiry::expiring(&snapshot));
    findings.extend(rules::impossible(&snapshot));
    let spans = Spans::of(&[policy]);
    let space = AddressClasses::new(&snapshot, &spans);
    findings.extend(space.iter().flat_map(services::past_limit));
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
        stand_ins: crate::stand_ins::has_stand_ins(policy),
        shows_all: false,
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
