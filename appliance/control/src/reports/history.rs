//! The revisions of the rules that a daemon has enforced, and the rollbacks to them.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use picket_model::text::Plain;
use picket_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

picket_model::keywords! {
    /// What put a revision in force.
    pub enum RevisionCause {
        /// The daemon started with these rules.
        Start = "start",
        /// The policy on disk changed.
        Policy = "policy",
        Rollback = "rollback",
        Release = "release",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revision {
    /// It counts up from 1 on each box.
    pub revision: u64,
    pub time: Timestamp,
    pub cause: RevisionCause,
    /// The clusters whose rules differ from those of the previous revision that is kept.
    pub clusters: BTreeSet<Name>,
    /// The stages whose shared rules differ, such as `border`.
    pub shared: BTreeSet<Name>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeptRevision {
    #[serde(flatten)]
    pub revision: Revision,
    /// An export of its rules, or `None` while that cannot be written.
    pub folder: Option<PathBuf>,
}

/// A rollback, or the end of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HoldRequest {
    pub release: bool,
    pub to: Option<u64>,
    pub cluster: Option<Name>,
}

/// What a [`HoldRequest`] would put in force.
#[derive(Debug, Serialize, Deserialize)]
pub struct HoldPreview {
    /// `None` if nothing would be held.
    pub hold: Option<HoldStatus>,
    /// An export of the policy. The next preview replaces it.
    pub folder: PathBuf,
    /// The digest of that export.
    pub export: Name,
}

/// What a rollback holds, and what it keeps out of force.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HoldStatus {
    /// The revision that the last rollback went to, and when.
    pub revision: Option<u64>,
    pub since: Option<Timestamp>,
    /// Empty if all rules are held.
    pub clusters: BTreeSet<Name>,
    pub held_back: Vec<HeldBack>,
}

/// The changes on disk that one owner has made, and that are not in force.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldBack {
    /// A cluster, or the stage of shared rules.
    pub owner: Name,
    pub changes: usize,
    /// How many of them came after the rollback, and may deny traffic.
    pub new_denies: usize,
    /// The first few, with the new denies first.
    pub examples: Vec<String>,
}

impl HeldBack {
    pub fn problem(&self) -> Option<String> {
        let (owner, count) = (Plain(&self.owner), self.new_denies);
        (count > 0).then(|| {
            format!(
                "a rollback holds back later changes of {owner} that may deny traffic ({count}): \
                 release it, or narrow it with `picket rollback --cluster NAME`"
            )
        })
    }
}

impl HoldStatus {
    /// Such as `the rules of west at revision 7`.
    pub fn title(&self) -> impl Display {
        let clusters = Vec::from_iter(self.clusters.iter().map(Name::as_str)).join(", ");
        Plain(match (self.clusters.len(), self.revision) {
            (0, Some(revision)) => format!("all rules at revision {revision}"),
            (0, None) => "the previous rules".into(),
            (1, Some(revision)) => format!("the rules of {clusters} at revision {revision}"),
            _ => format!("earlier rules of {clusters}"),
        })
    }
}

impl Display for HoldStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "           HOLDING {}", self.title())?;
        (self.since.iter()).try_for_each(|since| write!(f, " since {since},"))?;
        writeln!(f, " until `picket rollback --release`")?;
        for it in &self.held_back {
            let (owner, changes) = (Plain(&it.owner), it.changes);
            write!(f, "held back  {owner}, changes: {changes}")?;
            match it.new_denies {
                0 => writeln!(f),
                count => writeln!(f, ", NEW and may deny: {count}"),
            }?;
            (it.examples.iter()).try_for_each(|it| writeln!(f, "             {}", Plain(it)))?;
        }
        Ok(())
    }
}
