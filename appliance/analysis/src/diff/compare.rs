//! Compares the ports that are open between two profiles, in one family, under two policies.

use std::collections::BTreeSet;

use picket_model::Port;
use picket_policy::RuleId;

use super::parties::{Member, Members, OldAndNew};
use super::report::Direction;
use crate::classes::ClassId;
use crate::paths::Paths;
use crate::ports::{self, PortSet, PortSets, SetId};

pub(super) struct Comparer {
    pub paths: OldAndNew<Paths>,
    pub sets: PortSets,
}

/// Ports that open or close.
#[derive(PartialEq)]
pub(super) struct PortChange {
    pub direction: Direction,
    pub ports: PortSet,
    /// Whether some of the ports change for only some of the pods.
    pub is_partial: bool,
}

/// The ports that some pair of members may use, and those that every pair may.
#[derive(Clone, Copy, PartialEq)]
struct Reach {
    some: SetId,
    every: SetId,
}

impl Comparer {
    #[inline]
    pub fn changes(&mut self, source: &Members, destination: &Members) -> Vec<PortChange> {
        let [old, new] = [0, 1].map(|version| self.reach(version, source, destination));
        let mut views = Vec::new();
        if old != new {
            views.extend([[old.some, new.some], [old.every, new.every]]);
        }
        // If members differ, one may gain what another loses while the totals stay the same.
        if old.some != old.every || new.some != new.every {
            for from in &source.kept {
                for to in &destination.kept {
                    views.push(
                        [0, 1].map(|version| self.allowed(version, &from[version], &to[version])),
                    );
                }
            }
        }
        if views.is_empty() {
            return Vec::new();
        }
        let change = |direction, [before, after]: [usize; 2]| {
            let gain = |from, to| self.sets.get(to).minus(self.sets.get(from));
            let gains = views.iter().map(|view| gain(view[before], view[after]));
            let ports = gains.fold(PortSet::none(), |all, gain| all.or(&gain));
            let for_all = gain([old, new][before].some, [old, new][after].every);
            let is_partial = ports != for_all;
            (!ports.is_empty()).then_some(PortChange {
                direction,
                ports,
                is_partial,
            })
        };
        let changes = [
            change(Direction::Opened, [0, 1]),
            change(Direction::Closed, [1, 0]),
        ];
        changes.into_iter().flatten().collect()
    }

    #[inline]
    fn reach(&mut self, version: usize, source: &Members, destination: &Members) -> Reach {
        let (mut some, mut every) = (SetId::NONE, SetId::ALL);
        for from in &source.all[version] {
            for to in &destination.all[version] {
                let allowed = self.allowed(version, from, to);
                some = self.sets.or(some, allowed);
                every = self.sets.and(every, allowed);
            }
        }
        // With no pair at all, nothing is allowed.
        let every = if some == SetId::NONE { some } else { every };
        Reach { some, every }
    }

    #[inline]
    fn allowed(&mut self, version: usize, source: &Member, destination: &Member) -> SetId {
        match (source, destination) {
            (Member::Service(_), _) => SetId::NONE,
            (&Member::Class(from), &Member::Class(to)) => {
                self.paths[version].allowed(from, to, &mut self.sets)
            }
            (&Member::Class(from), Member::Service(ports)) => {
                let mut is_open = |&(to, target): &(ClassId, Port)| {
                    let allowed = self.paths[version].allowed(from, to, &mut self.sets);
                    self.sets.get(allowed).contains(target)
                };
                let open = ports.iter().filter(|(_, all)| all.iter().all(&mut is_open));
                let open: Vec<Port> = open.map(|&(port, _)| port).collect();
                match open.is_empty() {
                    true => SetId::NONE,
                    false => self.sets.id(open.into_iter().collect()),
                }
            }
        }
    }

    /// The rules that decide the ports of `change` in the new policy.
    pub fn deciders(
        &self,
        source: &Members,
        destination: &Members,
        change: &PortChange,
    ) -> BTreeSet<RuleId> {
        let [_, paths] = &self.paths;
        let mut decisions = Vec::new();
        for source in &source.all[1] {
            let &Member::Class(from) = source else {
                continue;
            };
            for destination in &destination.all[1] {
                match destination {
                    &Member::Class(to) => {
                        let all = paths.decisions(from, to);
                        let changed = all.merged_steps(&change.ports.0).filter(|step| step.2);
                        decisions.extend(changed.map(|(_, decision, _)| decision));
                    }
                    Member::Service(ports) => {
                        let changed = ports
                            .iter()
                            .filter(|(port, _)| change.ports.contains(*port));
                        for &(to, target) in changed.flat_map(|(_, backends)| backends) {
                            decisions.push(paths.decisions(from, to).at(ports::key(target)));
                        }
                    }
                }
            }
        }
        decisions.retain(|d| d.is_allowed() == (change.direction == Direction::Opened));
        decisions.into_iter().map(|d| d.decider()).collect()
    }
}
