//! The version of the policy format.
//!
//! A file states the lowest version that can read it: see [`crate::Document::version`]. A new
//! feature adds a key and never changes the meaning of an existing one, so the reader treats all
//! the versions that it knows alike.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u32);

impl Version {
    pub const V1: Self = Self(1);
    pub const V2: Self = Self(2);
    pub const V3: Self = Self(3);
    const LATEST: u32 = Self::V3.0;
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(known @ 1..=Self::LATEST) => Ok(Self(known)),
            Ok(1..) => Err(format!(
                "this picket reads format versions up to {}: upgrade it to read this file",
                Self::LATEST
            )),
            _ => Err("write `version = 1`".into()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::serde_as_text!(Version);
