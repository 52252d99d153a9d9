//! What each box says of itself, and the list of them all.

mod listing;
mod reporter;

use serde::{Deserialize, Serialize};

pub use self::listing::Roster;
pub use self::reporter::Reporter;

const BOXES: &str = "box";

picket_model::keywords! {
    pub enum Role {
        Single = "single",
        Active = "active",
        Standby = "standby",
    }
}

/// The options are `None` when the box's daemon does not answer.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Report {
    version: Option<String>,
    /// The one in force.
    revision: Option<String>,
    role: Option<Role>,
    flows: Option<u64>,
    problems: Vec<String>,
}
