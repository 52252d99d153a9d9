//! Rules, and the stages and tiers that order them.

use serde::{Deserialize, Serialize};

use crate::lenient::{self, is_default};
use crate::{Name, Ports, Selector};

crate::keywords! {
    pub enum Action {
        Allow = "allow",
        Deny = "deny",
        /// Deny, and send a TCP reset or an ICMP error.
        Reject = "reject",
        /// Skip the rest of this tier, its isolation included.
        Pass = "pass",
    }
}

crate::keywords! {
    #[derive(Default)]
    pub enum AllowOrDeny {
        Allow = "allow",
        #[default]
        Deny = "deny",
    }
}

crate::keywords! {
    /// One end of a connection.
    #[derive(Default)]
    pub enum End {
        Source = "source",
        #[default]
        Destination = "destination",
    }
}

/// One independent check, such as a cluster's ingress policy. Every stage must allow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    pub name: Name,
    /// The end that this stage protects, and that its isolation selects.
    #[serde(default)]
    pub subject: End,
    /// Ranges in this stage are addresses as this cluster sees them, after remapping. Without it,
    /// they are real addresses.
    pub view: Option<Name>,
    /// Whether the stage sees a connection to another cluster's Service as the client's network
    /// plugin does. Only selectors that require a pod then match the backend and its target port.
    /// All others match the address and port that were dialled. It needs `subject = "source"`.
    #[serde(default, skip_serializing_if = "lenient::is_default")]
    pub sees_dialled: bool,
    /// Tried in this order. Within a tier, rules are tried as written, then isolation.
    #[serde(default = "Stage::single_tier", deserialize_with = "lenient::list")]
    pub tiers: Vec<Name>,
    /// The action when no tier decides.
    #[serde(default)]
    pub default: AllowOrDeny,
}

impl Stage {
    fn single_tier() -> Vec<Name> {
        vec!["rules".into()]
    }
}

/// The stage of a policy that declares none.
impl Default for Stage {
    fn default() -> Self {
        Self {
            name: "filter".into(),
            subject: End::default(),
            view: None,
            sees_dialled: false,
            tiers: Self::single_tier(),
            default: AllowOrDeny::Deny,
        }
    }
}

/// Matches when some `from`, some `to` and some `ports` entry does. An empty list therefore
/// matches nothing; a list left out of a file is read as `["any"]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The object that it came from, such as `NetworkPolicy east/shop/web`. In a hand-written file
    /// it defaults to the file name and line.
    #[serde(default)]
    pub origin: Name,
    /// Which of the origin's rules it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Name,
    #[serde(default)]
    pub stage: Name,
    #[serde(default)]
    pub tier: Name,
    pub action: Action,
    #[serde(default = "anyone", deserialize_with = "lenient::list")]
    pub from: Vec<Selector>,
    #[serde(default = "anyone", deserialize_with = "lenient::list")]
    pub to: Vec<Selector>,
    #[serde(default = "any_port", deserialize_with = "lenient::list")]
    pub ports: Vec<Ports>,
}

fn anyone() -> Vec<Selector> {
    vec![Selector::default()]
}

fn any_port() -> Vec<Ports> {
    vec![Ports::Any]
}

impl Rule {
    /// Its `from` and `to` lists.
    pub fn ends(&self) -> [&[Selector]; 2] {
        [&self.from, &self.to]
    }

    pub fn selectors(&self, end: End) -> &[Selector] {
        match end {
            End::Source => &self.from,
            End::Destination => &self.to,
        }
    }
}

/// Isolates the selected subjects: their traffic is denied unless a rule of the tier matches it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Isolation {
    #[serde(default)]
    pub origin: Name,
    #[serde(default)]
    pub stage: Name,
    #[serde(default)]
    pub tier: Name,
    #[serde(deserialize_with = "lenient::list")]
    pub subjects: Vec<Selector>,
}
