//! The result of `diff`. The field names are its JSON keys.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use picket_model::Name;
use picket_model::text::Plain;
use picket_policy::Citation;
use serde::Serialize;

use crate::names::list;
use crate::{Family, PortSet, Span};

#[derive(Debug, Serialize)]
pub struct Diff {
    pub changes: Vec<Change>,
    /// How many changes were left out because of the limit.
    pub omitted: u64,
    pub stand_ins: bool,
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
    pub crosses_border: bool,
    /// The rules that decide these ports now. Empty if an end is gone, or a Service has no backends.
    pub rules: BTreeSet<Citation>,
    /// Whether the ends also share a family in which nothing changes.
    #[serde(skip)]
    pub(super) is_for_one_family: bool,
}

picket_model::keywords! {
    pub enum Direction {
        Opened = "opened",
        Closed = "closed",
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
            (None, Some(cluster)) => write!(f, "{cluster} [{}]", list(&self.addresses)),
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
        };
        write!(
            f,
            "{sign} {} -> {}: {}",
            self.source, self.destination, self.ports
        )?;
        if let (true, Some(family)) = (self.is_for_one_family, self.families.first()) {
            write!(f, " ({} only)", family.title())?;
        }
        if self.partial {
            f.write_str(" (some pods)")?;
        }
        if !self.crosses_border {
            f.write_str(" (inside one cluster)")?;
        }
        writeln!(f)?;
        (self.rules.iter()).try_for_each(|rule| writeln!(f, "    now {verb} by {rule}"))
    }
}

impl Display for Diff {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(f, "No path opens or closes.");
        }
        self.changes.iter().try_for_each(|change| change.fmt(f))?;
        let opened = (self.changes.iter()).filter(|c| c.direction == Direction::Opened);
        let opened = opened.count();
        write!(
            f,
            "\n{opened} opened, {} closed",
            self.changes.len() - opened
        )?;
        if self.omitted > 0 {
            write!(f, ", and {} more changes that are not listed", self.omitted)?;
        }
        writeln!(f)
    }
}
