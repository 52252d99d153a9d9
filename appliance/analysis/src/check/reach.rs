//! Finds, for each rule of a stage, whether any connection gets as far as that rule.
//!
//! Most rules are reached by the first peer that is tried. So a first round tries one peer for
//! each rule, and only the rules still in doubt meet all their peers in a second.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use roaring::RoaringBitmap;

use crate::limit::{Budget, TooLarge};
use crate::space::{ClassId, Space};
use crate::walk::{Block, Cell, EntryId, Mark, Plan};

/// The most that is known of a rule. Each implies more use than the one before.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// It matches no connection.
    #[default]
    Unmatched,
    /// Earlier entries take all that it matches.
    Covered,
    /// Only pods that do not exist yet would reach it.
    Waiting,
    /// It is reached only inside one cluster.
    Local,
    Border,
}

#[derive(Clone, Default)]
pub(super) struct Reach {
    pub level: Level,
    /// The earlier entries that take its connections. Complete only if it is covered.
    pub covers: BTreeSet<EntryId>,
}

/// The peers of subjects that have one family and location.
struct Peers {
    all: RoaringBitmap,
    present: RoaringBitmap,
    across: RoaringBitmap,
}

impl Peers {
    fn of(space: &Space, subject: ClassId) -> Self {
        let subject = space.classes[subject as usize];
        let all = space.classes_where(|peer| peer.family == subject.family);
        let present = &all & space.classes_where(|peer| !peer.is_vacant && !subject.is_vacant);
        let across = space.classes_where(|p| crate::crosses_border(subject.location, p.location));
        let across = across & &present;
        Self {
            all,
            present,
            across,
        }
    }

    /// The peers that could raise a rule above `level`, the most telling first.
    fn raising(&self, level: Level) -> impl Iterator<Item = &RoaringBitmap> {
        let sets = [
            (Level::Border, &self.across),
            (Level::Local, &self.present),
            (Level::Waiting, &self.all),
        ];
        sets.into_iter()
            .filter(move |set| set.0 > level)
            .map(|set| set.1)
    }
}

/// One for each entry of `plan`. Those of isolations mean nothing.
pub(super) fn of(space: &Space, plan: &Plan, budget: &mut Budget) -> Result<Vec<Reach>, TooLarge> {
    let mut reaches = vec![Reach::default(); plan.entries.len()];
    let mut peers = HashMap::new();
    for is_thorough in [false, true] {
        plan.each_profile(budget, |profile, entries, budget| {
            let subject = profile.subjects[0];
            let class = space.classes[subject as usize];
            let peers = &*peers
                .entry((class.family, class.location, class.is_vacant))
                .or_insert_with(|| Peers::of(space, subject));
            let mut scope = RoaringBitmap::new();
            let mut needed = 0;
            for (at, &id) in entries.iter().enumerate() {
                if plan.entry(id).rule.is_none() {
                    continue;
                }
                let matching = peers.raising(reaches[id as usize].level);
                let matching = matching.map(|among| plan.blocks(id, subject, among));
                for block in matching.flatten() {
                    budget.spend(50 + block.peers.len().min(400))?;
                    needed = at + 1;
                    if !is_thorough {
                        scope.extend(block.peers.min());
                        break;
                    }
                    scope |= block.peers;
                }
            }
            let observe = |id: EntryId, block: &Block, cells: &[Cell]| {
                if plan.entry(id).rule.is_some() {
                    reaches[id as usize].meet(block, cells, peers);
                }
            };
            plan.walk(subject, &entries[..needed], &scope, budget, observe)?;
            Ok(())
        })?;
    }
    Ok(reaches)
}

impl Reach {
    fn meet(&mut self, block: &Block, cells: &[Cell], peers: &Peers) {
        for cell in cells {
            if self.level == Level::Border {
                break;
            }
            if cell.peers.is_disjoint(&block.peers) {
                continue;
            }
            let met = &cell.peers & &block.peers;
            let is_present = !met.is_disjoint(&peers.present);
            let matched = cell.marks.beside(&block.ports.0).filter(|step| step.2);
            for (_, mark, _) in matched {
                let level = match mark {
                    Mark::Open if !met.is_disjoint(&peers.across) => Level::Border,
                    Mark::Open if is_present => Level::Local,
                    Mark::Open => Level::Waiting,
                    Mark::Passed(cover) | Mark::Decided(cover) => {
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
