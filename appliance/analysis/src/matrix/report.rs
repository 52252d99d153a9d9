//! The result of `matrix`. The field names are its JSON keys.

use picket_model::Name;
use picket_policy::Citation;
use serde::Serialize;

use crate::classes::ClassId;
use crate::ports::PortSet;

picket_model::keywords! {
    pub enum Grouping {
        Namespace = "namespace",
        Workload = "workload",
    }
}

/// There are many cells and few distinct outcomes, so cells refer to outcomes by index.
#[derive(Debug, Serialize)]
pub struct Matrix {
    pub by: Grouping,
    #[serde(flatten)]
    pub ports: PortSet,
    pub sources: Vec<Group>,
    pub destinations: Vec<Group>,
    /// For each source and each destination, an index into `outcomes`.
    pub cells: Vec<Vec<u32>>,
    pub outcomes: Vec<Outcome>,
    pub rules: Vec<Citation>,
    /// Whether outcomes have only their `access`.
    pub rules_omitted: bool,
    pub stand_ins: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    /// `None` for outside addresses.
    pub cluster: Option<Name>,
    #[serde(skip)]
    pub(super) classes: Vec<ClassId>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Outcome {
    pub access: Access,
    /// Allowing rules come first. Empty if the two groups share no address family.
    pub decisions: Vec<Decided>,
}

picket_model::keywords! {
    pub enum Access {
        /// Every member reaches every member, on all the ports asked about, with any request.
        All = "all",
        Some = "some",
        None = "none",
    }
}

/// The ports that one rule decides, for at least one pair of members.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Decided {
    #[serde(flatten)]
    pub ports: PortSet,
    /// An index into [`Matrix::rules`].
    pub rule: usize,
    /// In words, the requests that the rule decides, if it does not decide whole connections.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<String>,
}
