//! Reduces a list of backends to one representative for each kind that rules tell apart.

use std::hash::Hash;

use hashbrown::HashMap;

use super::signature::{Audience, Signatures};
use crate::{AddressKind, Cause, Location};

/// The most steps that one connection to a Service may take. Each Service, target and
/// representative that it visits is a step. A connection that needs more is denied.
pub const MAX_BACKEND_STEPS: usize = 256;

/// Up to this many kinds of backend are judged for every client. More are split by audience.
const FEW_KINDS: usize = 4;

/// The generations from `joined` up to, but not including, `left`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Membership {
    pub joined: u32,
    pub left: u32,
}

impl Membership {
    const STILL_A_MEMBER: u32 = u32::MAX;

    pub fn since(joined: u32) -> Self {
        let left = Self::STILL_A_MEMBER;
        Self { joined, left }
    }

    /// The same membership, ended in `generation` unless it ended earlier.
    pub fn ended(self, generation: u32) -> Self {
        let left = self.left.min(generation);
        Self { left, ..self }
    }

    pub fn is_current(self) -> bool {
        self.left == Self::STILL_A_MEMBER
    }

    pub fn covers(self, generation: u32) -> bool {
        (self.joined..self.left).contains(&generation)
    }
}

/// The first of several backends that get the same decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Representative {
    /// Its `entry` may be out of date, since representatives outlive a revision.
    pub location: Location,
    /// Its position as written. The first denied backend is the one that is reported.
    pub position: u32,
    /// Whether it is in another cluster than the Service, and not a pod offloaded from there.
    pub is_foreign: bool,
    /// From the first of these backends to join, to the last to leave.
    pub membership: Membership,
}

impl Representative {
    /// Why it is denied whatever the rules say.
    pub fn denial_cause(&self) -> Option<Cause> {
        let is_nested = self.location.kind == AddressKind::Service;
        (self.location.denial_cause()).or(is_nested.then_some(Cause::NoBackends))
    }
}

/// Lists of representatives, each for an audience. The first list is for every client.
///
/// The split keeps one cluster's egress rules from adding work for another cluster's clients.
pub(super) struct Representatives(Vec<(Audience, Box<[Representative]>)>);

impl Representatives {
    /// `backends` has the current members in order, and then the former ones.
    pub fn of(mut backends: Vec<Representative>, signatures: &Signatures) -> Self {
        if backends.len() > 1 {
            backends = distinct(&backends, |backend| signatures.overall(backend));
        }
        if backends.len() <= FEW_KINDS {
            return Self(vec![(Audience::Everyone, backends.into())]);
        }
        let mut lists = Vec::<(_, Box<[_]>)>::new();
        for audience in signatures.audiences() {
            let mut list = distinct(&backends, |backend| signatures.of(backend, audience));
            // One more than the limit is enough to reach it.
            list.truncate(MAX_BACKEND_STEPS + 1);
            if lists.is_empty() || list.len() > 1 {
                lists.push((audience, list.into()));
            }
        }
        Self(lists)
    }

    pub fn lists(&self) -> impl Iterator<Item = (Audience, &[Representative])> {
        self.0.iter().map(|(audience, list)| (*audience, &**list))
    }
}

fn distinct<K: Hash + Eq>(
    backends: &[Representative],
    signature: impl Fn(&Location) -> K,
) -> Vec<Representative> {
    let mut kept = Vec::<Representative>::new();
    let mut positions = HashMap::new();
    for backend in backends {
        let (location, denial) = (&backend.location, backend.denial_cause());
        let signature = denial.is_none().then(|| signature(location));
        let key = (location.cluster(), backend.is_foreign, denial, signature);
        let at = *positions.entry(key).or_insert_with(|| {
            kept.push(*backend);
            kept.len() - 1
        });
        let all = &mut kept[at].membership;
        all.joined = all.joined.min(backend.membership.joined);
        all.left = all.left.max(backend.membership.left);
    }
    kept
}
