//! The compiled lookup. `docs/lookup.md` gives its shape and the reasons for it.
//!
//! An end's class leads to the groups that have it as their subject, the other end's class to
//! grids within them, and the addresses and port to a rule within each grid.

mod batch;
mod grid;
mod group;
mod hit;
mod open;
pub(crate) mod ports;
mod tally;
mod tree;
mod walk;

use std::sync::Arc;

use picket_model::{End, Port};

pub(crate) use batch::Batch;
pub(crate) use grid::{GridBuilder, Sets};
pub(crate) use group::{ConditionId, Group};
pub(crate) use hit::Hit;
use tally::Tally;

use crate::locate::Atlas;
use crate::{ClusterId, Decision, FinalAction, Location, RuleId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClassId(pub u32);

impl ClassId {
    /// The class of an address that no endpoint has. These come first, in the clusters' order.
    #[inline]
    pub fn bare(cluster: Option<ClusterId>) -> Self {
        Self(cluster.map_or(0, |cluster| u32::from(cluster.0) + 1))
    }
}

/// Ends that no rule tells apart, unless by address.
#[derive(Clone)]
pub(crate) struct Class {
    /// Sorted.
    pub conditions: Arc<[ConditionId]>,
    /// The port names that rules use: each one's port, and its key on the port axis.
    pub names: Arc<[(Port, u32)]>,
    /// The groups that have it as their subject, by tier: as a source, and as a destination.
    pub groups: [Arc<[TierGroup]>; 2],
}

pub(crate) type TierGroup = (TierId, Arc<Group>);

/// Orders tiers as they are tried. Aligned, so that it is copied in one piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(align(4))]
pub(crate) struct TierId {
    pub stage: u16,
    pub tier: u16,
}

#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub subject: End,
    pub view: Option<ClusterId>,
    pub default: FinalAction,
}

pub(crate) struct Tables {
    stages: Arc<[Stage]>,
    /// For each stage and one more, the first from there on whose default denies, or else `u32::MAX`.
    next_denial: Box<[u32]>,
    ranks: Arc<[u32]>,
    classes: Box<[Class]>,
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

    /// Judges a connection between a source and a destination of one family.
    #[inline]
    pub fn judge(
        &self,
        atlas: &Atlas,
        ends: [&Location; 2],
        port: Port,
        on_rule: impl FnMut(RuleId),
    ) -> Decision {
        let mut tally = Tally::new(self, on_rule);
        self.walk(atlas, ends, port, &mut tally);
        tally.finish()
    }

    #[inline(always)]
    fn class(&self, place: &Location) -> &Class {
        &self.classes[place.class.0 as usize]
    }
}
