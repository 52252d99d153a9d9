//! The result of `diff`. The field names are its JSON keys.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use picket_model::Name;
use picket_model::text::Plain;
use picket_policy::Citation;
use serde::Serialize;

use super::terms::TermChange;
use crate::names::list;
use crate::{Family, PortSet, RequestRules, Span};

#[derive(Debug, Serialize)]
pub struct Diff {
    pub changes: Vec<Change>,
    /// The changes to border rules' limits, audits and expiry times.
    pub terms: Vec<TermChange>,
    /// How many changes were left out because of the limit.
    pub omitted: u64,
    pub stand_ins: bool,
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.terms.is_empty()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    #[serde(rename = "change")]
    pub direction: Direction,
    pub source: Party,
    pub destination: Party,
    #[serde(flatten)]
    pub ports: PortSet,
    pub families: BTreeSet<Family>,
    /// Whether it holds for only some of the pods at its ends.
    pub partial: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests: Option<RequestChange>,
    pub crosses_border: bool,
    /// The rules that decide these ports now. Empty if an end is gone, a Service has no backends, or
    /// `requests` has the rules.
    pub rules: BTreeSet<Citation>,
    /// Whether the ends also share a family in which nothing changes.
    #[serde(skip)]
    pub(super) is_for_one_family: bool,
}

/// The rules for the requests of ports that are open now. An empty list allows everything.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct RequestChange {
    /// `None` if the ports were closed.
    pub old: Option<Arc<RequestRules>>,
    pub new: Arc<RequestRules>,
}

picket_model::keywords! {
    pub enum Direction {
        Opened = "opened",
        Closed = "closed",
        /// The ports are inspected in both policies, under different conditions.
        Changed = "changed",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Party {
    pub kind: PartyKind,
    pub cluster: Option<Name>,
    pub name: Option<String>,
    /// Real addresses, excluding any that an endpoint or Service has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_in: Option<Presence>,
}

picket_model::keywords! {
    pub enum PartyKind {
        /// Also a pod that has no workload.
        Workload = "workload",
        Service = "service",
        Nodes = "nodes",
        Addresses = "addresses",
    }
}

picket_model::keywords! {
    pub enum Presence {
        Old = "old",
        New = "new",
    }
}

impl Display for Party {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.name, &self.cluster) {
            (Some(name), _) => Plain(name).fmt(f),
            (None, Some(cluster)) => write!(f, "{} [{}]", Plain(cluster), list(&self.addresses)),
            (None, None) => write!(f, "outside [{}]", list(&self.addresses)),
        }?;
        f.write_str(match self.only_in {
            None => "",
            Some(Presence::Old) => " (gone)",
            Some(Presence::New) => " (new)",
        })
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (sign, verb) = match self.direction {
            Direction::Opened => ('+', "allowed"),
            Direction::Closed => ('-', "denied"),
            Direction::Changed => ('~', "decided"),
        };
        write!(
            f,
            "{sign} {} -> {}: {}",
            self.source, self.destination, self.ports
        )?;
        if let (true, Some(family)) = (self.is_for_one_family, self.families.first()) {
            write!(f, " ({} only)", family.title())?;
        }
        if let Some(RequestChange { old, new }) = &self.requests {
            f.write_str(match (old, new.is_empty()) {
                (_, true) => " (now all requests)",
                (Some(old), false) if old.is_empty() => " (now only some requests)",
                (Some(_), false) => " (other requests)",
                (None, false) => " (some requests)",
            })?;
        }
        if self.partial {
            f.write_str(" (some pods)")?;
        }
        if !self.crosses_border {
            f.write_str(" (inside one cluster)")?;
        }
        writeln!(f)?;
        if let Some(RequestChange { old, new }) = &self.requests {
            for (title, rules) in [("before", old.as_ref()), ("now", Some(new))] {
                if let Some(rules) = rules.filter(|it| !it.is_empty()) {
                    write!(f, "    {title}:\n{rules:6}")?;
                }
            }
        }
        (self.rules.iter()).try_for_each(|rule| writeln!(f, "    now {verb} by {rule}"))
    }
}

impl Display for Diff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.terms.iter().try_for_each(|change| change.fmt(f))?;
        if self.changes.is_empty() {
            return writeln!(f, "No path opens or closes.");
        }
        self.changes.iter().try_for_each(|change| change.fmt(f))?;
        let [opened, closed, changed] = [Direction::Opened, Direction::Closed, Direction::Changed]
            .map(|wanted| {
                self.changes
                    .iter()
                    .filter(|it| it.direction == wanted)
                    .count()
            });
        write!(f, "\n{opened} opened, {closed} closed")?;
        if changed > 0 {
            write!(f, ", {changed} changed")?;
        }
        if self.omitted > 0 {
            write!(f, ", and {} more changes that are not listed", self.omitted)?;
        }
        writeln!(f)
    }
}
