//! Finds, for each rule of a stage, whether any connection reaches that rule.
//!
//! Most rules are reached by the first peer that is tried. A first pass therefore tries one peer for
//! each rule, and a second pass tries all peers only for the rules that are still not reached.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use roaring::RoaringBitmap;

use crate::classes::{AddressClasses, ClassId};
use crate::limit::{Budget, TooLarge};
use crate::stage::{Cell, EntryId, Matched, Progress, StagePlan};

/// How much use of a rule has been found, from least to most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// It matches no connection.
    #[default]
    Unmatched,
    /// Earlier entries match all of its connections.
    Covered,
    /// Only pods that do not exist yet would reach it.
    FuturePods,
    /// It is reached only inside one cluster.
    Local,
    /// A connection across the border reaches it.
    Border,
}

#[derive(Clone, Default)]
pub(super) struct Reach {
    pub level: Level,
    /// The earlier entries that match its connections. Complete only at [`Level::Covered`].
    pub covers: BTreeSet<EntryId>,
}

/// The possible peers of the subjects that have one family and cluster.
struct Peers {
    all: RoaringBitmap,
    present: RoaringBitmap,
    across: RoaringBitmap,
}

impl Peers {
    fn of(space: &AddressClasses, subject: ClassId) -> Self {
        let subject = space.classes[subject as usize];
        let all = space.classes_where(|peer| peer.family == subject.family);
        let present =
            &all & space.classes_where(|peer| !peer.is_unassigned && !subject.is_unassigned);
        let across =
            space.classes_where(|p| crate::border::crosses_border(subject.cluster, p.cluster));
        let across = across & &present;
        Self {
            all,
            present,
            across,
        }
    }

    /// The peers that could raise a rule above `level`, starting with those for the highest level.
    fn raising(&self, level: Level) -> impl Iterator<Item = &RoaringBitmap> {
        let sets = [
            (Level::Border, &self.across),
            (Level::Local, &self.present),
            (Level::FuturePods, &self.all),
        ];
        sets.into_iter()
            .filter(move |set| set.0 > level)
            .map(|set| set.1)
    }
}

/// Returns a result for each entry of `plan`. The results for isolations are unused.
pub(super) fn of(
    space: &AddressClasses,
    plan: &StagePlan,
    budget: &mut Budget,
) -> Result<Vec<Reach>, TooLarge> {
    let mut reaches = vec![Reach::default(); plan.entries.len()];
    let mut peers = HashMap::new();
    for tries_all_peers in [false, true] {
        plan.each_subject_group(budget, |group, entries, budget| {
            let subject = group.subjects[0];
            let class = space.classes[subject as usize];
            let peers = &*peers
                .entry((class.family, class.cluster, class.is_unassigned))
                .or_insert_with(|| Peers::of(space, subject));
            let mut scope = RoaringBitmap::new();
            let mut needed = 0;
            for (at, &id) in entries.iter().enumerate() {
                if plan.entry(id).rule.is_none() {
                    continue;
                }
                let matching = peers.raising(reaches[id as usize].level);
                let matching = matching.map(|among| plan.matches(id, subject, among));
                for matched in matching.flatten() {
                    budget.spend(50 + matched.peers.len().min(400))?;
                    needed = at + 1;
                    if !tries_all_peers {
                        scope.extend(matched.peers.min());
                        break;
                    }
                    scope |= matched.peers;
                }
            }
            let observe = |id: EntryId, matched: &Matched, cells: &[Cell]| {
                if plan.entry(id).rule.is_some() {
                    reaches[id as usize].record(matched, cells, peers);
                }
            };
            plan.walk(subject, &entries[..needed], &scope, budget, observe)?;
            Ok(())
        })?;
    }
    Ok(reaches)
}

impl Reach {
    fn record(&mut self, matched: &Matched, cells: &[Cell], peers: &Peers) {
        for cell in cells {
            if self.level == Level::Border {
                break;
            }
            if cell.peers.is_disjoint(&matched.peers) {
                continue;
            }
            let met = &cell.peers & &matched.peers;
            let is_present = !met.is_disjoint(&peers.present);
            let steps = cell
                .progress
                .merged_steps(&matched.ports.0)
                .filter(|step| step.2);
            for (_, progress, _) in steps {
                let level = match progress {
                    Progress::Undecided if !met.is_disjoint(&peers.across) => Level::Border,
                    Progress::Undecided if is_present => Level::Local,
                    Progress::Undecided => Level::FuturePods,
                    Progress::Passed(cover) | Progress::Decided(cover) => {
                        if self.level <= Level::Covered {
                            self.covers.insert(cover);
                        }
                        Level::Covered
                    }
                };
                self.level = self.level.max(level);
            }
        }
    }
}
