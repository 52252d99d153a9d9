//! The compiled tables, and the walk from the classes of a connection's ends to their rules.

use std::sync::Arc;

use picket_model::{End, Port};

use super::group::Group;
use super::ids::{ConditionId, TierId};
use super::ports;
use super::visitor::{Query, Visitor};
use crate::locate::RangeIndex;
use crate::{ClusterId, FinalAction, Location};

/// Endpoints that match the same label selectors and named ports.
#[derive(Clone)]
pub(crate) struct Class {
    /// The conditions that they meet, sorted.
    pub conditions: Arc<[ConditionId]>,
    /// Their named ports that some rule uses: the port, and the key of its name on the port axis.
    pub names: Arc<[(Port, u32)]>,
    /// The groups whose subject they are, in tier order: first as a source, then as a destination.
    pub groups: [Arc<[TierGroup]>; 2],
}

pub(crate) type TierGroup = (TierId, Arc<Group>);

#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub subject: End,
    pub view: Option<ClusterId>,
    pub default: FinalAction,
}

pub(crate) struct Tables {
    pub(super) stages: Arc<[Stage]>,
    /// For each stage and one past the last: the first stage from there on whose default denies, or
    /// `u32::MAX`.
    pub(super) next_denial: Box<[u32]>,
    pub(super) ranks: Arc<[u32]>,
    pub(super) classes: Box<[Class]>,
}

impl Tables {
    pub fn new(stages: Arc<[Stage]>, ranks: Arc<[u32]>, classes: Box<[Class]>) -> Self {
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
            stages,
            next_denial: next_denial.into(),
            ranks,
            classes,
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
        let (source, destination) = (self.class(ends[0]), self.class(ends[1]));
        let (mut outgoing, mut incoming) = (&*source.groups[0], &*destination.groups[1]);
        loop {
            let ((tier, group), peer) = match (outgoing, incoming) {
                ([], []) => return,
                ([next, rest @ ..], others) if others.first().is_none_or(|o| next.0 < o.0) => {
                    outgoing = rest;
                    (next, destination)
                }
                (_, others) => {
                    incoming = &others[1..];
                    (&others[0], source)
                }
            };
            if !visitor.enter(*tier) {
                continue;
            }
            let stage = || self.stages[usize::from(tier.stage)];
            let query = |port| Query {
                ends,
                port,
                view: (ranges.has_remaps.then(stage)).and_then(|stage| Some((ranges, stage.view?))),
            };
            // Search once by port number, and once for each name that the destination gives the
            // port.
            group.search(&peer.conditions, &query(ports::numbered(port)), visitor);
            for &(_, name) in destination.names.iter().filter(|(named, _)| *named == port) {
                group.search_again(&peer.conditions, &query(name), visitor);
            }
        }
    }
}
