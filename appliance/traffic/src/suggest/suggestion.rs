//! What is asked for, and the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use picket_model::{Name, Port, Ports};
use picket_policy::Citation;
use serde::Serialize;

use super::quote::comment;
use crate::report::Coverage;
use crate::row::Party;

/// The most lines of left-out traffic, and the most ports in one, in the file's comments.
const LISTED_LINES: usize = 200;
const LISTED_PORTS: usize = 8;

picket_model::keywords! {
    pub enum Form {
        Border = "border",
        NetworkPolicy = "network-policy",
    }
}

pub struct Options {
    pub form: Form,
    /// Write NetworkPolicies for this cluster alone.
    pub cluster: Option<Name>,
    /// Also allow what crossed only because of audit mode, unless a rule denies it.
    pub include_audited: bool,
}

/// Traffic that crossed, and that no suggested rule allows.
#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub source: Party,
    pub destination: Party,
    pub port: Port,
    pub why: String,
}

/// A rule that allows something across the border that nothing used.
#[derive(Debug, Serialize)]
pub struct Unused {
    pub rule: Citation,
    /// The ports that nothing used, if others were. Empty if the whole rule is unused.
    pub ports: Vec<Ports>,
}

#[derive(Debug, Serialize)]
pub struct Suggestion {
    /// The whole file, with the two lists as comments.
    pub text: String,
    pub left_out: Vec<LeftOut>,
    pub unused: Vec<Unused>,
}

impl Suggestion {
    pub(super) fn new(
        form: Form,
        coverage: &Coverage,
        rules: String,
        left_out: Vec<LeftOut>,
        unused: Vec<Unused>,
    ) -> Self {
        let period = coverage.since.zip(coverage.until);
        let period = period.map(|(since, until)| format!(" from {since} to {until}"));
        let mut notes = vec![format!(
            "Suggested by picket for the traffic that it saw{}.",
            period.unwrap_or_default()
        )];
        notes.extend(advice(form).lines().map(String::from));
        notes.extend(
            coverage
                .warnings()
                .iter()
                .map(|it| format!("Warning: {it}")),
        );
        let mut section = |title: &str, lines: Vec<String>| {
            notes.extend(
                [String::new(), title.into()]
                    .into_iter()
                    .filter(|_| !lines.is_empty()),
            );
            notes.extend(lines.iter().map(|line| format!("  {line}")));
        };
        section("Crossed, but left out:", summarise(&left_out));
        let grants = unused
            .iter()
            .map(|Unused { rule, ports }| match &ports[..] {
                [] => rule.to_string(),
                ports => format!("{rule}, on {}", join(ports)),
            });
        section(
            "Unused grants, which no traffic across the border needed:",
            grants.collect(),
        );
        let text = String::from_iter(notes.iter().map(|note| comment(note))) + &rules;
        Self {
            text,
            left_out,
            unused,
        }
    }
}

fn advice(form: Form) -> &'static str {
    match form {
        Form::Border => "Save it as border.toml, export, and check the export with `picket plan`.",
        Form::NetworkPolicy => {
            "Apply each policy to the cluster in its name. They select pods by the label\n\
             picket.internal/cluster, which only picket sets, so they act at the border and no\n\
             network plugin applies them. NetworkPolicies add up: to keep the border from applying\n\
             a wider one, annotate that one with picket.internal/ignore: \"true\"."
        }
    }
}

fn join(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn summarise(left_out: &[LeftOut]) -> Vec<String> {
    let mut groups = BTreeMap::<_, BTreeSet<Port>>::new();
    for it in left_out {
        (groups
            .entry((&it.source, &it.destination, &it.why))
            .or_default())
        .insert(it.port);
    }
    let line = |((source, destination, why), ports): (&(&Party, &Party, &String), &BTreeSet<_>)| {
        match ports.len() {
            ..=LISTED_PORTS => format!("{source} to {destination} on {}: {why}", join(ports)),
            count => format!("{source} to {destination} on {count} ports: {why}"),
        }
    };
    let mut lines = Vec::from_iter(groups.iter().take(LISTED_LINES).map(line));
    if let more @ 1.. = groups.len() - lines.len() {
        lines.push(format!("and {more} more, which --json lists"));
    }
    lines
}

impl Display for Suggestion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
