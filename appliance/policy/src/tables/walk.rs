//! The compiled tables, and the walk from the classes of a connection's ends to their rules.

use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::{End, Port};

use super::group::{Group, Peer};
use super::ids::{ConditionId, TierId};
use super::ports;
use super::visitor::{Query, Visitor};
use crate::locate::RangeIndex;
use crate::{ClusterId, FinalAction, Location};

/// Endpoints that match the same label selectors and named ports.
#[derive(Clone)]
pub(crate) struct Class {
    pub peer: Peer,
    /// Their named ports that some rule uses, sorted: the port, and its name's key on the port axis.
    pub names: Arc<[(Port, u32)]>,
    /// The groups whose subject they are, in tier order: first as a source, then as a destination.
    pub groups: [Arc<[TierGroup]>; 2],
}

impl Class {
    /// The keys of the names that this class gives `port`.
    #[inline(always)]
    pub(super) fn names_of(&self, port: Port) -> impl Iterator<Item = u32> {
        let first = self.names.partition_point(|(named, _)| *named < port);
        (self.names[first..].iter()).map_while(move |&(named, key)| (named == port).then_some(key))
    }
}

pub(crate) type TierGroup = (TierId, Arc<Group>);

#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub subject: End,
    pub view: Option<ClusterId>,
    pub default: FinalAction,
    pub sees_dialled: bool,
    pub is_border: bool,
}

pub(crate) struct Tables {
    pub(super) stages: Arc<[Stage]>,
    /// For each stage and one past the last: the first stage from there on whose default denies, or
    /// `u32::MAX`.
    pub(super) next_denial: Box<[u32]>,
    pub(super) border_stage: Option<u16>,
    pub(super) ranks: Arc<[u32]>,
    pub(super) classes: Box<[Class]>,
    /// The conditions that the groups of each source-subject stage put on the destination.
    pub(super) destination_conditions: Arc<HashSet<(u16, ConditionId)>>,
}

impl Tables {
    pub fn new(
        stages: Arc<[Stage]>,
        ranks: Arc<[u32]>,
        classes: Box<[Class]>,
        destination_conditions: Arc<HashSet<(u16, ConditionId)>>,
    ) -> Self {
        let mut next_denial = vec![u32::MAX; stages.len() + 1];
        for (at, stage) in stages.iter().enumerate().rev() {
            let denies = stage.default != FinalAction::Allow;
            next_denial[at] = if denies {
                at as u32
            } else {
                next_denial[at + 1]
            };
        }
        Self {
            border_stage: (0..)
                .zip(&*stages)
                .find_map(|(at, it)| it.is_border.then_some(at)),
            stages,
            next_denial: next_denial.into(),
            ranks,
            classes,
            destination_conditions,
        }
    }

    #[inline(always)]
    pub(super) fn class(&self, location: &Location) -> &Class {
        &self.classes[location.class.0 as usize]
    }

    /// Visits every grid that may hold a rule for the connection, in tier order.
    #[inline(always)]
    pub(super) fn walk<'a>(
        &'a self,
        ranges: &RangeIndex,
        ends: [&Location; 2],
        port: Port,
        visitor: &mut impl Visitor<'a>,
    ) {
        let (mut groups, destination) = (self.groups(ends), self.class(ends[1]));
        while let Some((&(tier, ref group), peer)) = groups.next_with_peer() {
            if !visitor.enter(tier) {
                continue;
            }
            let query = |port| self.query(ranges, tier, ends, port);
            group.search(peer, &query(ports::numbered(port)), visitor);
            if !destination.names.is_empty() {
                (destination.names_of(port))
                    .for_each(|name| group.search_again(peer, &query(name), visitor));
            }
        }
    }

    #[inline(always)]
    pub(super) fn groups(&self, ends: [&Location; 2]) -> Groups<'_> {
        let (source, destination) = (self.class(ends[0]), self.class(ends[1]));
        Groups {
            outgoing: &source.groups[0],
            incoming: &destination.groups[1],
            source,
            destination,
        }
    }

    #[inline(always)]
    pub(super) fn query<'q>(
        &self,
        ranges: &'q RangeIndex,
        tier: TierId,
        ends: [&'q Location; 2],
        port: u32,
    ) -> Query<'q> {
        let stage = ranges
            .has_remaps
            .then(|| self.stages[usize::from(tier.stage)]);
        Query {
            ends,
            port,
            view: stage.and_then(|stage| Some((ranges, stage.view?))),
        }
    }
}

/// Merges the groups of a connection's source with those of its destination, in tier order.
pub(super) struct Groups<'a> {
    outgoing: &'a [TierGroup],
    incoming: &'a [TierGroup],
    source: &'a Class,
    destination: &'a Class,
}

impl<'a> Groups<'a> {
    /// The next group, and the end that is not its subject.
    #[inline(always)]
    pub fn next_with_peer(&mut self) -> Option<(&'a TierGroup, &'a Peer)> {
        match (self.outgoing, self.incoming) {
            ([], []) => None,
            ([next, rest @ ..], others) if others.first().is_none_or(|o| next.0 < o.0) => {
                self.outgoing = rest;
                Some((next, &self.destination.peer))
            }
            (_, others) => {
                self.incoming = &others[1..];
                Some((&others[0], &self.source.peer))
            }
        }
    }
}
