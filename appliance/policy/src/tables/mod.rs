//! The compiled lookup. `docs/lookup.md` gives its shape and the reasons for it.
//!
//! An end's class leads to the groups that have it as their subject, the other end's class to
//! grids within them, and the addresses and port to a rule within each grid.

mod grid;
mod group;
mod hit;
mod open;
pub(crate) mod ports;
mod tree;

use std::net::IpAddr;
use std::sync::Arc;

use picket_model::{End, Port};

use grid::Addresses;
pub(crate) use grid::{GridBuilder, Sets};
pub(crate) use group::{ConditionId, Group};
pub(crate) use hit::Hit;

use crate::locate::Atlas;
use crate::{ClusterId, Decision, Place, RuleId, Ruling};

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
    /// The groups that have it as their subject, by tier.
    pub groups: Arc<[(TierId, Arc<Group>)]>,
}

/// Orders tiers as they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TierId {
    pub stage: u16,
    pub tier: u16,
}

#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub subject: End,
    pub view: Option<ClusterId>,
    pub default: Ruling,
}

pub(crate) struct Tables {
    stages: Arc<[Stage]>,
    ranks: Arc<[u32]>,
    classes: Box<[Class]>,
}

impl Tables {
    pub fn new(stages: Arc<[Stage]>, ranks: Arc<[u32]>, classes: Box<[Class]>) -> Self {
        Self {
            stages,
            ranks,
            classes,
        }
    }

    /// Judges a connection between a source and a destination of one family.
    #[inline]
    pub fn judge(
        &self,
        atlas: &Atlas,
        ends: [&Place; 2],
        port: Port,
        mut on_rule: impl FnMut(RuleId),
    ) -> Decision {
        let [source, destination] = ends.map(|end| &self.classes[end.class.0 as usize]);
        let (mut outgoing, mut incoming) = (&*source.groups, &*destination.groups);
        let mut grant = RuleId(self.stages.len() as u32 - 1);
        for (at, stage) in self.stages.iter().enumerate() {
            let (groups, peer) = match stage.subject {
                End::Source => (&mut outgoing, destination),
                End::Destination => (&mut incoming, source),
            };
            let groups = take_stage(groups, at as u16);
            let mut decided = None;
            if !groups.is_empty() {
                let addresses = addresses(atlas, stage.view, ends);
                decided = self.decide(groups, peer, &destination.names, &addresses, port);
            }
            let (id, ruling) = decided.unwrap_or((RuleId(at as u32), stage.default));
            on_rule(id);
            if ruling != Ruling::Allow {
                return Decision::by(id, ruling);
            }
            grant = decided.map_or(grant, |_| id);
        }
        Decision::by(grant, Ruling::Allow)
    }

    /// What decides the stage that `groups` belong to, if not its default.
    #[inline(always)]
    fn decide(
        &self,
        groups: &[(TierId, Arc<Group>)],
        peer: &Class,
        names: &[(Port, u32)],
        addresses: &Addresses,
        port: Port,
    ) -> Option<(RuleId, Ruling)> {
        let mut hit = Hit::NONE;
        for (at, (tier, group)) in groups.iter().enumerate() {
            let mut names = names.iter().filter(|(named, _)| *named == port);
            let mut next = Some(ports::numbered(port));
            while let Some(key) = next {
                let found = group.find(&peer.conditions, addresses, key, &self.ranks);
                hit = hit.earlier(found, &self.ranks);
                next = names.next().map(|(_, key)| *key);
            }
            if groups.get(at + 1).is_none_or(|(next, _)| next != tier) {
                match Ruling::of(hit.action()) {
                    Some(ruling) => return Some((hit.id(), ruling)),
                    None => hit = Hit::NONE,
                }
            }
        }
        None
    }
}

/// Moves `groups` past `stage`, and returns those that belong to it.
#[inline(always)]
fn take_stage<'a, T>(groups: &mut &'a [(TierId, T)], stage: u16) -> &'a [(TierId, T)] {
    let skipped = groups.iter().take_while(|(id, _)| id.stage < stage).count();
    let rest = &groups[skipped..];
    let taken;
    (taken, *groups) = rest.split_at(rest.iter().take_while(|(id, _)| id.stage == stage).count());
    taken
}

#[inline(always)]
fn addresses(atlas: &Atlas, view: Option<ClusterId>, ends: [&Place; 2]) -> Addresses {
    let seen = |end: &Place| match view.zip(end.cluster) {
        Some((viewer, cluster)) => atlas.seen_by(viewer, cluster, end.real),
        None => end.real,
    };
    let wide = |address| match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    match (seen(ends[0]), seen(ends[1])) {
        (IpAddr::V4(from), IpAddr::V4(to)) => Addresses::V4([from.to_bits(), to.to_bits()]),
        (from, to) => Addresses::V6([wide(from), wide(to)]),
    }
}
