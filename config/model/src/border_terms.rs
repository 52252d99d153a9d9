//! What a border rule can have that other rules cannot.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::lenient::{self, Parsed, is_default};
use crate::{Name, Timestamp};

/// The most audited rules in a border stage. Each ends a tier.
pub const MAX_AUDITED_RULES: usize = 31;
/// The most border rules that have a limit.
pub const MAX_LIMITED_RULES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BorderTerms {
    /// More destinations, beside the rule's `to`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "lenient::list")]
    pub services: Vec<ServiceName>,
    /// From this time on, the rule is left out.
    pub expires: Option<Timestamp>,
    /// Whether its matches are reported as connections that it would deny. Its action is `pass`.
    #[serde(skip_serializing_if = "is_default")]
    pub audit: bool,
    pub limit: Option<Limit>,
}

/// A limit that all the connections which one rule allows share, on one box.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limit {
    #[serde(deserialize_with = "read_count")]
    pub new_per_second: Option<u32>,
    #[serde(deserialize_with = "read_count")]
    pub flows: Option<u32>,
}

fn read_count<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u32>, D::Error> {
    Parsed::deserialize(from).map(|Parsed(count)| Some(count))
}

impl Limit {
    pub(crate) fn validate(self) -> Result<(), String> {
        match [self.new_per_second, self.flows] {
            [None, None] => Err("`limit` needs `new_per_second`, `flows` or both".into()),
            [Some(0), _] | [_, Some(0)] => Err(
                "a limit of 0 is ambiguous: remove the key for no limit, or deny instead".into(),
            ),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = (self.new_per_second).map(|it| format!("{it} new connections a second"));
        let flows = self.flows.map(|it| format!("{it} open flows"));
        f.write_str(&Vec::from_iter(rate.into_iter().chain(flows)).join(" and "))
    }
}

/// `CLUSTER/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceName {
    pub cluster: Name,
    pub namespace: Name,
    pub name: Name,
}

impl FromStr for ServiceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Vec::from_iter(text.split('/').map(str::trim))[..] {
            [cluster, namespace, name] if ![cluster, namespace, name].contains(&"") => Ok(Self {
                cluster: cluster.into(),
                namespace: namespace.into(),
                name: name.into(),
            }),
            _ => Err("write a Service as CLUSTER/NAMESPACE/NAME"),
        }
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.cluster, self.namespace, self.name)
    }
}

crate::serde_as_text!(ServiceName);
