//! `unjudged_vlans` in `picket.toml`: the VLANs that cross a wire without a verdict.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use picket_model::lenient::{Scalar, list};
use serde::Deserializer;
use serde::de::Error;

/// Each entry has counters of its own.
const MAX_ENTRIES: usize = 128;

/// One VLAN id, or several in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VlanRange {
    first: u16,
    last: u16,
}

impl VlanRange {
    pub fn contains(self, id: u16) -> bool {
        (self.first..=self.last).contains(&id)
    }
}

impl FromStr for VlanRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|id| id.trim().parse()) {
            [Ok(first @ 1..), Ok(last @ ..=4094)] if first <= last => Ok(Self { first, last }),
            _ => Err(format!(
                "`{text}`: give VLAN ids from 1 to 4094, such as [10, \"20-29\"]"
            )),
        }
    }
}

impl Display for VlanRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.first == self.last {
            true => self.first.fmt(f),
            false => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

/// Also reads `"10,20-29"`, as a switch lists the VLANs of a trunk.
pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<VlanRange>, D::Error> {
    let items: Vec<Scalar> = list(from)?;
    let mut ranges = Vec::new();
    for text in items.iter().flat_map(|Scalar(text)| text.split(',')) {
        let range = text.trim().parse().map_err(Error::custom)?;
        if !ranges.contains(&range) {
            ranges.push(range);
        }
        if ranges.len() > MAX_ENTRIES {
            return Err(Error::custom(format!(
                "give at most {MAX_ENTRIES} entries; a range such as \"20-29\" is one"
            )));
        }
    }
    Ok(ranges)
}
