//! Evaluates one stage for one subject, against all of its peers and ports at once.
//!
//! A cell is a set of peers that all rules so far have treated the same. A rule that matches only
//! part of a cell splits it. Few rules select any one subject, so there are few cells.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};

use hashbrown::HashMap;
use indexmap::IndexMap;
use picket_model::{Action, End, Name, Ports, Protocol, Rule, Selector, Stage};
use picket_policy::RuleId;
use roaring::RoaringBitmap;

use crate::classes::{AddressClasses, Class, ClassId, SelectorId};
use crate::limit::{Budget, TooLarge};
use crate::ports::PortSet;
use crate::step_function::StepFunction;

/// An index into [`StagePlan::entries`].
pub(crate) type EntryId = u32;

/// A stage's rules and isolations, in the order in which they are tried.
pub(crate) struct StagePlan<'a> {
    space: &'a AddressClasses<'a>,
    pub stage: &'a Stage,
    pub entries: Vec<Entry<'a>>,
}

pub(crate) struct Entry<'a> {
    pub id: RuleId,
    pub tier: usize,
    /// `None` for an isolation.
    pub rule: Option<&'a Rule>,
    pub subjects: Vec<SelectorId>,
    pub peers: Vec<SelectorId>,
    numbered: PortSet,
}

impl Entry<'_> {
    pub fn action(&self) -> Action {
        self.rule.map_or(Action::Deny, |rule| rule.action)
    }

    /// Whether it has conditions on requests, and so decides no connection.
    fn is_conditional(&self) -> bool {
        self.rule.is_some_and(|rule| rule.requests.is_some())
    }
}

/// Classes that the same entries of a stage select as their subject.
pub(crate) struct SubjectGroup {
    pub subjects: Vec<ClassId>,
    selectors: Vec<SelectorId>,
}

/// Connections that a rule matches for one subject: each of the peers, on each of the ports.
pub(crate) struct Matched<'a> {
    pub peers: RoaringBitmap,
    pub ports: Cow<'a, PortSet>,
}

impl<'a> StagePlan<'a> {
    /// Returns a plan for each stage.
    pub fn all(space: &'a AddressClasses<'a>) -> Vec<Self> {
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
        let mut numbered = rule.map_or_else(PortSet::all, |rule| PortSet::of(&rule.ports));
        if rule.is_some_and(|rule| rule.requests.is_some()) {
            numbered = numbered.and(&PortSet::of([&Ports::all(Protocol::TCP)]));
        }
        self.entries.push(Entry {
            id,
            tier: tier.expect("a valid policy names only tiers that it declares"),
            rule,
            subjects,
            peers,
            numbered,
        });
    }

    pub fn entry(&self, id: EntryId) -> &Entry<'a> {
        &self.entries[id as usize]
    }

    /// Calls `visit` for each group of subjects, with the entries that select it, in order.
    pub fn each_subject_group(
        &self,
        budget: &mut Budget,
        mut visit: impl FnMut(&SubjectGroup, &[EntryId], &mut Budget) -> Result<(), TooLarge>,
    ) -> Result<(), TooLarge> {
        let mut users = IndexMap::<SelectorId, Vec<EntryId>>::new();
        for (entry, id) in self.entries.iter().zip(0..) {
            for &selector in &entry.subjects {
                users.entry(selector).or_default().push(id);
            }
        }
        for group in self.subject_groups(users.keys().copied(), budget)? {
            let entries = group.selectors.iter().flat_map(|s| &users[s]);
            let mut entries: Vec<EntryId> = entries.copied().collect();
            budget.spend(entries.len() as u64 * 4)?;
            entries.sort();
            entries.dedup();
            visit(&group, &entries, budget)?;
        }
        Ok(())
    }

    fn subject_groups(
        &self,
        selectors: impl Iterator<Item = SelectorId>,
        budget: &mut Budget,
    ) -> Result<Vec<SubjectGroup>, TooLarge> {
        let mut matching = vec![Vec::new(); self.space.classes.len()];
        for selector in selectors {
            let classes = self.space.selected(selector);
            budget.spend(classes.len() * size_of::<SelectorId>() as u64 * Budget::BYTE)?;
            (classes.iter()).for_each(|class| matching[class as usize].push(selector));
        }
        let mut subject_groups = IndexMap::<(Class, Vec<SelectorId>), Vec<ClassId>>::new();
        for ((selectors, &(mut class)), id) in
            (matching.into_iter().zip(&self.space.classes)).zip(0..)
        {
            if self.stage.subject == End::Source || selectors.is_empty() {
                class.port_names = 0;
            }
            subject_groups
                .entry((class, selectors))
                .or_default()
                .push(id);
        }
        let group = |((_, selectors), subjects)| SubjectGroup {
            subjects,
            selectors,
        };
        Ok(subject_groups.into_iter().map(group).collect())
    }

    /// What an entry that selects `subject` matches among the peers in `scope`.
    pub fn matches(
        &self,
        entry: EntryId,
        subject: ClassId,
        scope: &RoaringBitmap,
    ) -> Vec<Matched<'_>> {
        let entry = self.entry(entry);
        let mut peers = RoaringBitmap::new();
        for &selector in &entry.peers {
            peers |= scope & self.space.selected(selector);
        }
        let mut matches = Vec::new();
        let Some(rule) = entry.rule else {
            let (peers, ports) = (scope.clone(), Cow::Borrowed(&entry.numbered));
            return vec![Matched { peers, ports }];
        };
        if peers.is_empty() {
            return matches;
        }
        for ports in &rule.ports {
            let Ports::Named { protocol, name } = ports else {
                continue;
            };
            let named = self.space.ports_named(name);
            let named =
                named.filter(|(p, _)| !entry.is_conditional() || p.protocol == Protocol::TCP);
            for (port, having) in named.filter(|(p, _)| protocol.is_none_or(|x| x == p.protocol)) {
                let peers = match self.stage.subject {
                    End::Source => &peers & having,
                    End::Destination if having.contains(subject) => peers.clone(),
                    End::Destination => continue,
                };
                if !peers.is_empty() {
                    let ports = Cow::Owned(PortSet::from_iter([*port]));
                    matches.push(Matched { peers, ports });
                }
            }
        }
        if !entry.numbered.is_empty() {
            let ports = Cow::Borrowed(&entry.numbered);
            matches.push(Matched { peers, ports });
        }
        matches
    }

    /// Tries `entries` for `subject` against the peers in `scope`. `observe` receives what each
    /// entry matches, and the cells before that entry is applied.
    pub fn walk(
        &self,
        subject: ClassId,
        entries: &[EntryId],
        scope: &RoaringBitmap,
        budget: &mut Budget,
        mut observe: impl FnMut(EntryId, &Matched, &[Cell]),
    ) -> Result<Vec<Cell>, TooLarge> {
        let mut cells = vec![Cell {
            peers: scope.clone(),
            progress: StepFunction::constant(Progress::Undecided),
            conditions: StepFunction::constant(ConditionsMet::default()),
        }];
        let same_tier = |a: &EntryId, b: &EntryId| self.entry(*a).tier == self.entry(*b).tier;
        for tier in entries.chunk_by(same_tier) {
            for &id in tier {
                let progress = match self.entry(id).action() {
                    Action::Pass => Progress::Passed(id),
                    _ => Progress::Decided(id),
                };
                budget.spend(20)?;
                for matched in self.matches(id, subject, scope) {
                    observe(id, &matched, &cells);
                    budget.spend(apply(&mut cells, &matched, self.entry(id), progress))?;
                }
            }
            for cell in &mut cells {
                cell.progress = cell.progress.map(|progress| match progress {
                    Progress::Passed(_) => Progress::Undecided,
                    other => other,
                });
            }
        }
        Ok(cells)
    }
}

/// How far the evaluation of a connection has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Undecided,
    /// Passed to the next tier.
    Passed(EntryId),
    Decided(EntryId),
}

/// The rules with conditions on requests that a connection has met while undecided.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ConditionsMet {
    /// A hash of their ids, in order.
    pub hash: u64,
    pub some_allow: bool,
    pub some_deny: bool,
}

impl ConditionsMet {
    fn and(self, entry: &Entry) -> Self {
        let (mut hasher, allows) = (DefaultHasher::new(), entry.action() == Action::Allow);
        (self.hash, entry.id).hash(&mut hasher);
        Self {
            hash: hasher.finish(),
            some_allow: self.some_allow || allows,
            some_deny: self.some_deny || !allows,
        }
    }
}

pub(crate) struct Cell {
    pub peers: RoaringBitmap,
    /// By port key.
    pub progress: StepFunction<Progress>,
    pub conditions: StepFunction<ConditionsMet>,
}

/// Sets the undecided connections of `matched` to `outcome`, or notes that they meet the conditions
/// of `entry`. Returns the cost, in budget steps.
fn apply(cells: &mut Vec<Cell>, matched: &Matched, entry: &Entry, outcome: Progress) -> u64 {
    let mut unseen = matched.peers.len();
    let mut steps = 0;
    for at in 0..cells.len() {
        if unseen == 0 {
            break;
        }
        let cell = &mut cells[at];
        let shared = cell.peers.intersection_len(&matched.peers);
        steps += 4 + cell.peers.len().min(matched.peers.len()).min(400);
        if shared == 0 {
            continue;
        }
        unseen -= shared;
        let reaches = |earlier, is_matched| is_matched && earlier == Progress::Undecided;
        let (mut progress, mut conditions) = (None, None);
        let size = if entry.is_conditional() {
            let reached = cell.progress.zip(&matched.ports.0, reaches);
            let meet = |met: ConditionsMet, is_met| if is_met { met.and(entry) } else { met };
            size_of_val(
                conditions
                    .insert(cell.conditions.zip(&reached, meet))
                    .starts(),
            )
        } else {
            let decide = |was, is_matched| {
                if reaches(was, is_matched) {
                    outcome
                } else {
                    was
                }
            };
            size_of_val(
                progress
                    .insert(cell.progress.zip(&matched.ports.0, decide))
                    .starts(),
            )
        };
        steps += 30 + size as u64;
        progress.take_if(|it| *it == cell.progress);
        conditions.take_if(|it| *it == cell.conditions);
        if progress.is_none() && conditions.is_none() {
            continue;
        }
        let progress = progress.unwrap_or_else(|| cell.progress.clone());
        let conditions = conditions.unwrap_or_else(|| cell.conditions.clone());
        if shared == cell.peers.len() {
            (cell.progress, cell.conditions) = (progress, conditions);
        } else {
            steps += size as u64 * Budget::BYTE;
            let peers = &cell.peers & &matched.peers;
            cell.peers -= &peers;
            cells.push(Cell {
                peers,
                progress,
                conditions,
            });
        }
    }
    steps
}
