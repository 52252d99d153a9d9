//! A test of part of a label's value.

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Substring {
    StartsWith(Name),
    EndsWith(Name),
    Contains(Name),
}

impl Substring {
    /// A longer value has no substring, which bounds the cost of a test. Kubernetes allows 63 bytes
    /// in a label's value, and 253 in a name.
    pub const MAX_VALUE_BYTES: usize = 256;

    pub fn text(&self) -> &Name {
        match self {
            Self::StartsWith(text) | Self::EndsWith(text) | Self::Contains(text) => text,
        }
    }

    pub fn is_in(&self, value: &str) -> bool {
        value.len() <= Self::MAX_VALUE_BYTES
            && match self {
                Self::StartsWith(text) => value.starts_with(text.as_str()),
                Self::EndsWith(text) => value.ends_with(text.as_str()),
                Self::Contains(text) => value.contains(text.as_str()),
            }
    }
}
