//! A cluster's egress and ingress stages, which the Kubernetes dialects share.

use std::fmt;

use compact_str::format_compact;
use picket_model::{Document, End, Name, Ports, Selector};
use serde::Deserialize;

use super::Traffic;
use crate::world::Site;

pub const DRAFT_DENY: &str = "draft-deny";
pub const ADMIN: &str = "admin";
pub const DRAFT_ALLOW: &str = "draft-allow";
pub const NETWORK_POLICY: &str = "network-policy";
pub const BASELINE: &str = "baseline";
pub const DRAFT_BASELINE: &str = "draft-baseline";

/// The one order of precedence.
const TIERS: &[&str] = &[
    DRAFT_DENY,
    ADMIN,
    DRAFT_ALLOW,
    NETWORK_POLICY,
    BASELINE,
    DRAFT_BASELINE,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Direction {
    Egress,
    Ingress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Egress, Self::Ingress];

    pub fn stage(self, site: &Site<'_>) -> Name {
        format_compact!("{}/{self}", site.name())
    }

    /// The field of a rule that lists its peers.
    pub fn peers_field(self) -> &'static str {
        match self {
            Self::Egress => "to",
            Self::Ingress => "from",
        }
    }

    pub fn traffic(self, subject: &Selector, peers: Vec<Selector>, ports: Vec<Ports>) -> Traffic {
        let (from, to) = match self {
            Self::Egress => (vec![subject.clone()], peers),
            Self::Ingress => (peers, vec![subject.clone()]),
        };
        Traffic { from, to, ports }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
        })
    }
}

pub fn declare(site: &Site<'_>, out: &mut Document) {
    for (direction, subject) in Direction::BOTH
        .into_iter()
        .zip([End::Source, End::Destination])
    {
        super::declare(
            out,
            &direction.stage(site),
            subject,
            Some(site.name()),
            TIERS,
        );
    }
}
