//! Evaluates one stage for one subject, against all of its peers and ports at once.
//!
//! The peers are kept in cells that have been treated alike so far, and each rule splits the
//! cells that it cuts across. Few rules select any one subject, so the cells stay few.

use std::borrow::Cow;

use hashbrown::HashMap;
use indexmap::IndexMap;
use picket_model::{Action, End, Name, Ports, Rule, Selector, Stage};
use picket_policy::RuleId;
use roaring::RoaringBitmap;

use crate::limit::{Budget, TooLarge};
use crate::ports::PortSet;
use crate::space::{Class, ClassId, SelectorId, Space};
use crate::steps::Steps;

/// An index into [`Plan::entries`].
pub(crate) type EntryId = u32;

/// A stage's rules and isolations, in the order in which they are tried.
pub(crate) struct Plan<'a> {
    space: &'a Space<'a>,
    pub stage: &'a Stage,
    pub entries: Vec<Entry<'a>>,
}

pub(crate) struct Entry<'a> {
    pub id: RuleId,
    pub tier: usize,
    /// An isolation has none.
    pub rule: Option<&'a Rule>,
    pub subjects: Vec<SelectorId>,
    pub peers: Vec<SelectorId>,
    numbered: PortSet,
}

impl Entry<'_> {
    pub fn action(&self) -> Action {
        self.rule.map_or(Action::Deny, |rule| rule.action)
    }
}

/// Subjects that a stage treats alike.
pub(crate) struct Profile {
    pub subjects: Vec<ClassId>,
    selectors: Vec<SelectorId>,
}

/// Connections that a rule matches for one subject: each of the peers, on each of the ports.
pub(crate) struct Block<'a> {
    pub peers: RoaringBitmap,
    pub ports: Cow<'a, PortSet>,
}

impl<'a> Plan<'a> {
    /// One for each stage.
    pub fn all(space: &'a Space<'a>) -> Vec<Self> {
        let stages = space.snapshot.policy().stages();
        let plan = |stage| Self {
            space,
            stage,
            entries: Vec::new(),
        };
        let mut plans: Vec<Self> = stages.iter().map(plan).collect();
        let by_name: HashMap<&Name, usize> = stages.iter().map(|s| &s.name).zip(0..).collect();
        for (id, rule) in space.snapshot.rules() {
            let plan = &mut plans[by_name[&rule.stage]];
            let (subjects, peers) = match plan.stage.subject {
                End::Source => (&rule.from, &rule.to),
                End::Destination => (&rule.to, &rule.from),
            };
            plan.add(id, &rule.tier, Some(rule), [subjects, peers]);
        }
        for (id, isolation) in space.snapshot.isolations() {
            let plan = &mut plans[by_name[&isolation.stage]];
            plan.add(id, &isolation.tier, None, [&isolation.subjects, &[]]);
        }
        for plan in &mut plans {
            plan.entries.sort_by_key(|entry| entry.tier);
        }
        plans
    }

    fn add(&mut self, id: RuleId, tier: &Name, rule: Option<&'a Rule>, ends: [&'a [Selector]; 2]) {
        let id_of = |selector| self.space.selector_id(self.stage, selector);
        let [subjects, peers] = ends.map(|selectors| selectors.iter().map(id_of).collect());
        let tier = self.stage.tiers.iter().position(|name| name == tier);
        self.entries.push(Entry {
            id,
            tier: tier.expect("a valid policy names only tiers that it declares"),
            rule,
            subjects,
            peers,
            numbered: rule.map_or_else(PortSet::all, |rule| PortSet::of(&rule.ports)),
        });
    }

    pub fn entry(&self, id: EntryId) -> &Entry<'a> {
        &self.entries[id as usize]
    }

    /// Visits every class once, as part of a profile, with the entries that select it in order.
    pub fn each_profile(
        &self,
        budget: &mut Budget,
        mut visit: impl FnMut(&Profile, &[EntryId], &mut Budget) -> Result<(), TooLarge>,
    ) -> Result<(), TooLarge> {
        let mut users = IndexMap::<SelectorId, Vec<EntryId>>::new();
        for (entry, id) in self.entries.iter().zip(0..) {
            for &selector in &entry.subjects {
                users.entry(selector).or_default().push(id);
            }
        }
        for profile in self.profiles(users.keys().copied(), budget)? {
            let entries = profile.selectors.iter().flat_map(|s| &users[s]);
            let mut entries: Vec<EntryId> = entries.copied().collect();
            budget.spend(entries.len() as u64 * 4)?;
            entries.sort();
            entries.dedup();
            visit(&profile, &entries, budget)?;
        }
        Ok(())
    }

    fn profiles(
        &self,
        selectors: impl Iterator<Item = SelectorId>,
        budget: &mut Budget,
    ) -> Result<Vec<Profile>, TooLarge> {
        let mut matching = vec![Vec::new(); self.space.classes.len()];
        for selector in selectors {
            let classes = self.space.selected(selector);
            budget.spend(classes.len() * size_of::<SelectorId>() as u64 * Budget::BYTE)?;
            (classes.iter()).for_each(|class| matching[class as usize].push(selector));
        }
        let mut profiles = IndexMap::<(Class, Vec<SelectorId>), Vec<ClassId>>::new();
        for ((selectors, &(mut class)), id) in
            (matching.into_iter().zip(&self.space.classes)).zip(0..)
        {
            if self.stage.subject == End::Source || selectors.is_empty() {
                class.port_names = 0;
            }
            profiles.entry((class, selectors)).or_default().push(id);
        }
        let profile = |((_, selectors), subjects)| Profile {
            subjects,
            selectors,
        };
        Ok(profiles.into_iter().map(profile).collect())
    }

    /// What an entry that selects `subject` matches among the peers in `scope`.
    pub fn blocks(
        &self,
        entry: EntryId,
        subject: ClassId,
        scope: &RoaringBitmap,
    ) -> Vec<Block<'_>> {
        let entry = self.entry(entry);
        let mut peers = RoaringBitmap::new();
        for &selector in &entry.peers {
            peers |= scope & self.space.selected(selector);
        }
        let mut blocks = Vec::new();
        let Some(rule) = entry.rule else {
            let (peers, ports) = (scope.clone(), Cow::Borrowed(&entry.numbered));
            return vec![Block { peers, ports }];
        };
        if peers.is_empty() {
            return blocks;
        }
        for ports in &rule.ports {
            let Ports::Named { protocol, name } = ports else {
                continue;
            };
            let named = self.space.ports_named(name);
            for (port, having) in named.filter(|(p, _)| protocol.is_none_or(|x| x == p.protocol)) {
                let peers = match self.stage.subject {
                    End::Source => &peers & having,
                    End::Destination if having.contains(subject) => peers.clone(),
                    End::Destination => continue,
                };
                if !peers.is_empty() {
                    let ports = Cow::Owned(PortSet::from_iter([*port]));
                    blocks.push(Block { peers, ports });
                }
            }
        }
        if !entry.numbered.is_empty() {
            let ports = Cow::Borrowed(&entry.numbered);
            blocks.push(Block { peers, ports });
        }
        blocks
    }

    /// Tries `entries` for `subject` against the peers in `scope`. `observe` sees what each
    /// entry matches, and the cells as they are before it acts.
    pub fn walk(
        &self,
        subject: ClassId,
        entries: &[EntryId],
        scope: &RoaringBitmap,
        budget: &mut Budget,
        mut observe: impl FnMut(EntryId, &Block, &[Cell]),
    ) -> Result<Vec<Cell>, TooLarge> {
        let mut cells = vec![Cell {
            peers: scope.clone(),
            marks: Steps::constant(Mark::Open),
        }];
        let same_tier = |a: &EntryId, b: &EntryId| self.entry(*a).tier == self.entry(*b).tier;
        for tier in entries.chunk_by(same_tier) {
            for &id in tier {
                let mark = match self.entry(id).action() {
                    Action::Pass => Mark::Passed(id),
                    _ => Mark::Decided(id),
                };
                budget.spend(20)?;
                for block in self.blocks(id, subject, scope) {
                    observe(id, &block, &cells);
                    budget.spend(apply(&mut cells, &block, mark))?;
                }
            }
            for cell in &mut cells {
                cell.marks = cell.marks.map(|mark| match mark {
                    Mark::Passed(_) => Mark::Open,
                    other => other,
                });
            }
        }
        Ok(cells)
    }
}

/// How far a connection has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    Open,
    /// Sent on to the next tier.
    Passed(EntryId),
    Decided(EntryId),
}

pub(crate) struct Cell {
    pub peers: RoaringBitmap,
    /// By port key.
    pub marks: Steps<Mark>,
}

/// Marks what is open in `block`, and returns the steps that took.
fn apply(cells: &mut Vec<Cell>, block: &Block, mark: Mark) -> u64 {
    let mut unseen = block.peers.len();
    let mut steps = 0;
    for at in 0..cells.len() {
        if unseen == 0 {
            break;
        }
        let cell = &mut cells[at];
        let shared = cell.peers.intersection_len(&block.peers);
        steps += 4 + cell.peers.len().min(block.peers.len()).min(400);
        if shared == 0 {
            continue;
        }
        unseen -= shared;
        let marks = cell.marks.zip(&block.ports.0, |earlier, matches| {
            if matches && earlier == Mark::Open {
                mark
            } else {
                earlier
            }
        });
        steps += 30 + size_of_val(marks.starts()) as u64;
        if shared == cell.peers.len() {
            cell.marks = marks;
        } else if marks != cell.marks {
            steps += size_of_val(marks.starts()) as u64 * Budget::BYTE;
            let peers = &cell.peers & &block.peers;
            cell.peers -= &peers;
            cells.push(Cell { peers, marks });
        }
    }
    steps
}
