//! Says which backends the rules cannot tell apart.
//!
//! A rule sees a destination's class and its address. Each is reduced to a number, with a keyed
//! hash so that a cluster cannot choose objects that collide.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;

use hashbrown::HashMap;
use picket_model::{End, Policy};

use super::zones::{StageZones, stage_zones};
use crate::Location;
use crate::class::ClassId;
use crate::locate::RangeIndex;
use crate::tables::Tables;

/// The clients for which a list of representatives is needed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Audience {
    /// For the stages whose subject is the destination.
    Everyone,
    /// For a stage whose subject is the source: its subjects outside the Service's cluster, or
    /// those inside.
    Subjects { stage: u16, is_remote: bool },
}

/// What stays valid until a rule changes. It is built on first use.
#[derive(Default)]
pub(crate) struct ZoneCache(OnceLock<Vec<StageZones>>);

pub(crate) struct Signatures<'a> {
    policy: &'a Policy,
    tables: &'a Tables,
    ranges: &'a RangeIndex,
    zones: &'a ZoneCache,
    hasher: RandomState,
    classes: RefCell<HashMap<(ClassId, u16), u64>>,
}

impl<'a> Signatures<'a> {
    pub fn new(
        policy: &'a Policy,
        tables: &'a Tables,
        ranges: &'a RangeIndex,
        zones: &'a ZoneCache,
    ) -> Self {
        Self {
            policy,
            tables,
            ranges,
            zones,
            hasher: RandomState::new(),
            classes: RefCell::default(),
        }
    }

    /// [`Audience::Everyone`] comes first.
    pub(super) fn audiences(&self) -> impl Iterator<Item = Audience> {
        let subjects = self.stages(End::Source).flat_map(|stage| {
            [false, true].map(|is_remote| Audience::Subjects { stage, is_remote })
        });
        std::iter::once(Audience::Everyone).chain(subjects)
    }

    /// Backends with equal results get the same decision for every client. This is quicker than
    /// [`Self::of`], but tells more backends apart.
    pub(super) fn overall(&self, backend: &Location) -> (ClassId, u64) {
        let zones = self.zones().iter().map(|it| self.zone(it, backend, false));
        (backend.class, zones.fold(0, u64::wrapping_add))
    }

    /// Backends with equal results get the same decision in the stages of `audience`.
    pub(super) fn of(&self, backend: &Location, audience: Audience) -> u64 {
        let in_stage = |stage: u16, is_remote: bool| {
            let mut classes = self.classes.borrow_mut();
            let class = *classes.entry((backend.class, stage)).or_insert_with(|| {
                let key = self.tables.destination_key(backend.class, stage);
                self.hasher.hash_one((stage, key))
            });
            let pods_only = is_remote && self.policy.stages()[usize::from(stage)].sees_dialled;
            let at = self.zones().binary_search_by_key(&stage, |it| it.stage);
            class ^ at.map_or(0, |at| self.zone(&self.zones()[at], backend, pods_only))
        };
        match audience {
            Audience::Subjects { stage, is_remote } => in_stage(stage, is_remote),
            Audience::Everyone => (self.stages(End::Destination))
                .map(|stage| in_stage(stage, false))
                .fold(0, u64::wrapping_add),
        }
    }

    fn stages(&self, subject: End) -> impl Iterator<Item = u16> {
        let stages = (0..).zip(self.policy.stages());
        stages.filter_map(move |(at, stage)| (stage.subject == subject).then_some(at))
    }

    fn zones(&self) -> &[StageZones] {
        self.zones.0.get_or_init(|| stage_zones(self.policy))
    }

    fn zone(&self, zones: &StageZones, backend: &Location, pods_only: bool) -> u64 {
        let address = match zones.view.zip(backend.cluster()) {
            Some((viewer, cluster)) => self.ranges.seen_by(viewer, cluster, backend.address()),
            None => backend.address(),
        };
        zones.at(address, pods_only)
    }
}
