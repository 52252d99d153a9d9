//! Rules, and the stages and tiers that order them.

use std::collections::BTreeSet;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use crate::lenient::{self, is_default};
use crate::{BorderTerms, Limit, Name, Ports, RequestMatch, Selector, ServiceName, Timestamp};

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
    /// Whether this is the stage of the border's owner. Its rules belong to no cluster, and match a
    /// connection to another cluster's Service both as dialled and as each backend gets it.
    #[serde(default, skip_serializing_if = "lenient::is_default")]
    pub border: bool,
    /// Tried in this order. Within a tier, rules are tried as written, then isolation.
    #[serde(default = "Stage::single_tier", deserialize_with = "lenient::list")]
    pub tiers: Vec<Name>,
    /// The action when no tier decides.
    #[serde(default)]
    pub default: AllowOrDeny,
}

impl Stage {
    /// The first tier of a border stage. It allows what stays inside one cluster, and is skipped
    /// when a client dials another cluster's Service.
    pub const INSIDE_TIER: &str = "inside";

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
            border: false,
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
    /// If set, the rule matches only the requests of a TCP connection that some entry matches.
    #[serde(default, deserialize_with = "lenient::some_list")]
    pub requests: Option<Vec<RequestMatch>>,
    /// What to do with TLS, which hides the HTTP that `requests` tests. With `allow`, those tests
    /// are left to the mesh: they hold in a rule that allows, and fail in one that denies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encrypted_http: AllowOrDeny,
    /// Only in a border stage.
    pub border: Option<Box<BorderTerms>>,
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

    /// Its name, or else its origin. No two rules of a `border.toml` have the same label.
    pub fn label(&self) -> &Name {
        match self.name.is_empty() {
            true => &self.origin,
            false => &self.name,
        }
    }

    /// Its origin and name, for a notice.
    pub fn title(&self) -> Name {
        match self.name.is_empty() {
            true => self.origin.clone(),
            false => format_compact!("{}, rule {}", self.origin, self.name),
        }
    }

    /// The entries of `requests`. A rule without conditions on requests has none.
    pub fn request_matches(&self) -> &[RequestMatch] {
        self.requests.as_deref().unwrap_or_default()
    }

    /// Whether it tests anything that TLS hides.
    pub fn tests_http(&self) -> bool {
        self.request_matches().iter().any(RequestMatch::tests_http)
    }

    pub fn services(&self) -> &[ServiceName] {
        self.border.as_ref().map_or(&[], |it| &it.services)
    }

    pub fn expires(&self) -> Option<Timestamp> {
        self.border.as_ref()?.expires
    }

    pub fn is_audited(&self) -> bool {
        self.border.as_ref().is_some_and(|it| it.audit)
    }

    pub fn limit(&self) -> Option<Limit> {
        self.border.as_ref()?.limit
    }

    /// An upper bound on what it uses of the compiler's limit on pairs of selectors and ports.
    pub(crate) fn pair_count(&self) -> usize {
        let [(sources, source_ranges), (destinations, destination_ranges)] =
            self.ends().map(|selectors| {
                let conditions = selectors.iter().map(Selector::without_ranges);
                let ranged = selectors.iter().filter(|it| it.has_ranges());
                let ranges: usize = ranged.map(|it| 1 + it.except.len()).sum();
                (BTreeSet::from_iter(conditions).len(), ranges)
            });
        (sources.saturating_mul(destinations))
            .saturating_mul(self.ports.len())
            .saturating_add(source_ranges.saturating_mul(destinations))
            .saturating_add(destination_ranges.saturating_mul(sources))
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
