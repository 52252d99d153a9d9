//! The report that each box stores in NATS.

use serde::{Deserialize, Serialize};

/// The prefix of the reports' keys.
pub const BOXES: &str = "box";

picket_model::keywords! {
    pub enum Role {
        Single = "single",
        Active = "active",
        Standby = "standby",
    }
}

/// The optional fields are `None` when the box's daemon does not answer.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: Option<String>,
    /// The revision that the daemon enforces.
    pub revision: Option<String>,
    pub role: Option<Role>,
    pub flows: Option<u64>,
    pub problems: Vec<String>,
}
