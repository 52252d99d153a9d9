//! Finds whether a connection through another cluster's Service reaches a rule.
//!
//! A stage that sees what was dialled matches some rules against the Service's address and port, and
//! others against the backend. A rule that is covered on every direct connection may then decide.

use std::cell::OnceCell;

use picket_model::Port;
use picket_policy::reference::{self, Step};
use picket_policy::{Location, RuleId};

use crate::classes::{AddressClasses, ClassId};
use crate::frontends::frontends;
use crate::limit::{Budget, TooLarge};
use crate::stage::{Entry, StagePlan};

/// A port of a Service's address.
struct Door {
    dialled: Location,
    port: Port,
    /// The classes of the address and of the backends.
    classes: Vec<ClassId>,
    backends: u64,
}

pub(super) struct ThroughServices<'a> {
    space: &'a AddressClasses<'a>,
    doors: OnceCell<Vec<Door>>,
}

impl<'a> ThroughServices<'a> {
    pub fn new(space: &'a AddressClasses<'a>) -> Self {
        let doors = OnceCell::new();
        Self { space, doors }
    }

    fn doors(&self, budget: &mut Budget) -> Result<&[Door], TooLarge> {
        if let Some(doors) = self.doors.get() {
            return Ok(doors);
        }
        let (space, mut doors) = (self.space, Vec::new());
        let services = space.snapshot.policy().services().count() as u64;
        for frontend in frontends(space) {
            for &port in frontend.ports.iter() {
                let dialled = frontend.location;
                let backends = reference::route(space.snapshot, &dialled, port);
                let backends = backends.unwrap_or_default().backends;
                budget.spend(services + backends.len() as u64)?;
                let ends = backends.iter().map(|it| &it.0).chain([&dialled]);
                doors.push(Door {
                    dialled,
                    port,
                    classes: ends.filter_map(|it| space.class_of(it)).collect(),
                    backends: backends.len() as u64,
                });
            }
        }
        Ok(self.doors.get_or_init(|| doors))
    }

    pub fn reach(
        &self,
        plan: &StagePlan,
        entry: &Entry,
        budget: &mut Budget,
    ) -> Result<bool, TooLarge> {
        // Both kinds of stage have the source as their subject.
        if !plan.stage.sees_dialled && !plan.stage.border {
            return Ok(false);
        }
        let space = self.space;
        let steps = u64::from(space.snapshot.rule_id_bound());
        let is_peer = |class: &ClassId| {
            (entry.peers.iter()).any(|&peer| space.selected(peer).contains(*class))
        };
        for door in self.doors(budget)? {
            budget.spend(door.classes.len() as u64)?;
            if !door.classes.iter().any(is_peer) {
                continue;
            }
            for class in entry.subjects.iter().flat_map(|&it| space.selected(it)) {
                let source = space.example(class);
                if source.cluster() != door.dialled.cluster()
                    && source.address().is_ipv4() == door.dialled.address().is_ipv4()
                {
                    budget.spend(steps * (1 + door.backends))?;
                    if self.meets(source, door, entry.id) {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    fn meets(&self, source: &Location, door: &Door, rule: RuleId) -> bool {
        let trace = reference::trace(self.space.snapshot, source, &door.dialled, door.port);
        let stages = trace.paths.iter().flat_map(|path| &path.stages);
        let mut tiers = stages.flat_map(|stage| &stage.tiers);
        tiers.any(|it| matches!(it.step, Step::Passed(id) | Step::Decided(id, _) if id == rule))
    }
}
