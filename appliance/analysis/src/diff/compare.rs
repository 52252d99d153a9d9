//! Compares the ports that are open between two profiles, in one family, under two policies.

use std::collections::BTreeSet;

use picket_model::{Port, Stage};
use picket_policy::{Decider, Decision, Location, RuleId};

use super::parties::{Member, Members, OldAndNew};
use super::report::{Direction, RequestChange};
use crate::classes::{AddressClasses, ClassId};
use crate::frontends::Frontend;
use crate::paths::Paths;
use crate::ports::{PortSet, PortSets, SetId, port_of};

pub(super) struct Comparer<'a> {
    pub spaces: OldAndNew<&'a AddressClasses<'a>>,
    pub frontends: OldAndNew<&'a [Frontend<'a>]>,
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
    /// Set if the ports are inspected in either policy.
    pub requests: Option<RequestChange>,
}

/// The ports that some pair of members may use, and those that every pair may.
#[derive(Clone, Copy, PartialEq)]
struct Reach {
    some: SetId,
    every: SetId,
}

impl Comparer<'_> {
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
                requests: None,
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
    pub fn allowed(&mut self, version: usize, source: &Member, destination: &Member) -> SetId {
        match (source, destination) {
            (Member::Service(_), _) | (_, Member::Sender(_)) => SetId::NONE,
            (&Member::Class(from) | &Member::Sender(from), &Member::Class(to)) => {
                self.paths[version].allowed(from, to, &mut self.sets)
            }
            (&Member::Class(from) | &Member::Sender(from), &Member::Service(at)) => {
                let ports = self.frontends[version][at].ports.iter().copied();
                let is_open = |&port: &Port| self.judge(version, from, at, port).opens();
                let open: Vec<Port> = ports.filter(is_open).collect();
                match open.is_empty() {
                    true => SetId::NONE,
                    false => self.sets.id(open.into_iter().collect()),
                }
            }
        }
    }

    /// Judges a connection to a Service with the compiled tables, as a packet would be.
    pub fn judge(&self, version: usize, source: ClassId, frontend: usize, port: Port) -> Decision {
        let space = self.spaces[version];
        let destination = &self.frontends[version][frontend].location;
        (space.snapshot).judge(space.example(source), destination, port, |_| {})
    }

    /// The border rule that lets an allowed connection through in the new policy. The decision
    /// itself names a cluster's rule, if one allows it too.
    fn border_grant(&self, from: ClassId, to: &Location, port: Port) -> Option<(bool, RuleId)> {
        let (space, mut grant) = (self.spaces[1], None);
        let border = space.snapshot.policy().border_stage()?;
        let decision = space.snapshot.judge(space.example(from), to, port, |id| {
            if let Some(Decider::Rule(rule)) = space.snapshot.decider(id)
                && rule.stage == border.name
                && rule.tier != Stage::INSIDE_TIER
            {
                grant = Some((true, id));
            }
        });
        grant.filter(|_| decision.opens())
    }

    /// The rules that decide the ports of `change` in the new policy.
    pub fn deciders(
        &self,
        source: &Members,
        destination: &Members,
        change: &PortChange,
    ) -> BTreeSet<RuleId> {
        let mut decisions = Vec::new();
        for source in &source.all[1] {
            let (&Member::Class(from) | &Member::Sender(from)) = source else {
                continue;
            };
            for &destination in &destination.all[1] {
                match destination {
                    Member::Class(to) => {
                        let all = self.paths[1].decisions(from, to);
                        let changed = all.merged_steps(&change.ports.0).filter(|step| step.2);
                        for (key, decision, _) in changed {
                            decisions.extend(decision.decider().map(|id| (decision.opens(), id)));
                            let to = self.spaces[1].example(to);
                            decisions.extend(
                                port_of(key).and_then(|it| self.border_grant(from, to, it)),
                            );
                        }
                    }
                    Member::Sender(_) => {}
                    Member::Service(at) => {
                        let ports = self.frontends[1][at].ports.iter();
                        for &port in ports.filter(|&&port| change.ports.contains(port)) {
                            let decision = self.judge(1, from, at, port);
                            decisions.extend(decision.rule().map(|id| (decision.opens(), id)));
                            let to = &self.frontends[1][at].location;
                            decisions.extend(self.border_grant(from, to, port));
                        }
                    }
                }
            }
        }
        decisions.retain(|&(is_allowed, _)| is_allowed == (change.direction == Direction::Opened));
        decisions.into_iter().map(|(_, id)| id).collect()
    }
}
