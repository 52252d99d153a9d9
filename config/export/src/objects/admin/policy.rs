//! The one form that all three admin kinds are parsed into.

use picket_model::{Action, Cidr, LabelSelector, Name, Ports};
use serde::Deserialize;

use crate::objects::direction::Direction;
use crate::objects::pod_query::PodQuery;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub tier: Tier,
    /// Lower goes first.
    pub priority: u16,
    pub subject: PodQuery,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Tier {
    Admin,
    Baseline,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub direction: Direction,
    /// The rule's position in the object, followed by its `name` if it has one.
    pub name: Name,
    pub action: Action,
    pub peers: Vec<Peer>,
    pub ports: Vec<Ports>,
    /// Whether a peer or port entry has no known field, as one from a newer CRD would.
    pub has_unknown_entry: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Pods(PodQuery),
    Networks(Vec<Cidr>),
    Nodes(LabelSelector),
    DomainNames,
}

impl Rule {
    /// Whether the rule has a named port and also a peer that is not a pod selector.
    pub fn has_named_port_for_addresses(&self) -> bool {
        self.ports
            .iter()
            .any(|it| matches!(it, Ports::Named { .. }))
            && !self.peers.iter().all(|peer| matches!(peer, Peer::Pods(_)))
    }
}
