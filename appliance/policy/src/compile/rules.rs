//! Sorts links into groups and builds their tables. A group whose links are unchanged is reused.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Action, End};

use super::budget::{Excess, Owner};
use super::lower::{Declarations, Link, Lowered};
use super::revision::Revision;
use super::symbols::Symbols;
use crate::ClusterId;
use crate::tables::{BitRow, ConditionId, Content, GridBuilder, Group, Stage, TierId};

/// A cluster's group that may have to scan more blocks than this goes into a bit table instead.
const MAX_SCAN: usize = 16;

/// Identifies a link by the first rule id of its file and its position there. The next revision
/// gives that id to no other file.
pub(super) type LinkId = (u32, u32);

/// The links of one tier that have one subject condition.
struct Built {
    tier: TierId,
    links: Vec<LinkId>,
    /// `None` if it would be too slow to search.
    group: Option<Arc<Group>>,
}

/// The links of one owner that are in no group.
#[derive(Default)]
pub(super) struct Ungrouped {
    /// By tier, in order of precedence.
    pub links: BTreeMap<TierId, Vec<LinkId>>,
    /// The size of those that are here because their group would be too slow.
    pub slow_size: usize,
}

#[derive(Default)]
pub(super) struct Rules {
    pub symbols: Symbols,
    pub stages: Arc<[Stage]>,
    pub ranks: Arc<[u32]>,
    /// The conditions that the groups of each source-subject stage put on the destination.
    pub destination_conditions: Arc<HashSet<(u16, ConditionId)>>,
    files: HashMap<u32, Lowered>,
    groups: HashMap<ConditionId, Vec<Built>>,
    hasher: RandomState,
}

impl Rules {
    /// Lowers a revision that declares the same stages as the previous one. The groups are out of
    /// date until [`Self::regroup`].
    pub fn lower(&mut self, revision: Revision) -> Result<(), Excess> {
        let policy = revision.policy;
        let stages = policy.stages().iter().map(|stage| Stage {
            subject: stage.subject,
            view: stage.view.as_ref().map(|v| ClusterId::declared(policy, v)),
            default: stage.default.into(),
            sees_dialled: stage.sees_dialled,
            is_border: stage.border,
        });
        self.stages = stages.collect();
        self.ranks = ranks(revision);

        let declared = Declarations::of(policy);
        let mut earlier = std::mem::take(&mut self.files);
        let blocks = || revision.rule_ids.in_order();
        (self.files).extend(blocks().filter_map(|block| earlier.remove_entry(&block.first)));
        let mut sizes = HashMap::new();
        for (&owner, size) in self.files.values().flat_map(|file| &file.sizes) {
            *sizes.entry(owner).or_default() += size;
        }
        for block in blocks() {
            if !self.files.contains_key(&block.first) {
                let file = Lowered::new(
                    block,
                    &declared,
                    &mut self.symbols,
                    &mut sizes,
                    revision.limits,
                )?;
                self.files.insert(block.first, file);
            }
        }
        let links = self.files.values().flat_map(|file| &file.links);
        (self.symbols)
            .keep_conditions(links.flat_map(|it| [it.subject.condition, it.peer.condition]));
        let names = self.files.values().flat_map(|file| &file.port_names);
        self.symbols.port_names.keep_only(names.copied());
        Ok(())
    }

    /// The total size of the links that use each condition.
    pub fn sizes_by_condition(&self) -> HashMap<ConditionId, usize> {
        let mut sizes = HashMap::new();
        for link in self.files.values().flat_map(|file| &file.links) {
            for condition in [link.subject.condition, link.peer.condition] {
                *sizes.entry(condition).or_default() += link.size as usize;
            }
        }
        sizes
    }

    /// Builds the groups of the links that use no `crowded` condition, and returns the other links.
    pub fn regroup(
        &mut self,
        revision: Revision,
        crowded: &HashSet<ConditionId>,
    ) -> HashMap<Owner, Ungrouped> {
        let mut members = HashMap::<(ConditionId, TierId), Vec<LinkId>>::new();
        let mut ungrouped = HashMap::<Owner, Ungrouped>::new();
        let mut destination_conditions = HashSet::new();
        for block in revision.rule_ids.in_order() {
            let file = &self.files[&block.first];
            for (link, at) in file.links.iter().zip(0..) {
                let (subject, peer) = (link.subject.condition, link.peer.condition);
                let is_crowded = crowded.contains(&subject) || crowded.contains(&peer);
                // A group keeps only the first rule that matches, and a request may fail that rule.
                let is_conditional = file.is_conditional(link);
                if is_conditional && !is_crowded {
                    ungrouped.entry(link.owner).or_default().slow_size += link.size as usize;
                }
                let links = match is_crowded || is_conditional {
                    true => ungrouped
                        .entry(link.owner)
                        .or_default()
                        .links
                        .entry(link.tier)
                        .or_default(),
                    false => members.entry((subject, link.tier)).or_default(),
                };
                links.push((block.first, at));
                if self.subject(link) == End::Source {
                    destination_conditions.insert((link.tier.stage, peer));
                }
            }
        }
        self.destination_conditions = Arc::new(destination_conditions);
        let earlier = std::mem::take(&mut self.groups);
        for ((subject, tier), mut links) in members {
            let owner = self.link(&links[0]).1.owner;
            let mut candidates = earlier.get(&subject).into_iter().flatten();
            let group = match candidates.find(|built| built.links == links) {
                Some(built) => built.group.clone(),
                None => Some(self.build(&links))
                    .filter(|it| owner.is_none() || it.longest_scan() <= MAX_SCAN),
            };
            if group.is_none() {
                let rest = ungrouped.entry(owner).or_default();
                rest.slow_size += links
                    .iter()
                    .map(|id| self.link(id).1.size as usize)
                    .sum::<usize>();
                rest.links.entry(tier).or_default().extend(&links);
            }
            links.shrink_to_fit();
            let built = self.groups.entry(subject).or_default();
            built.reserve_exact(1);
            built.push(Built { tier, links, group });
        }
        for links in ungrouped.values_mut().flat_map(|it| it.links.values_mut()) {
            links.sort_by_cached_key(|id| self.rank(self.link(id).1));
        }
        ungrouped
    }

    fn link(&self, (file, at): &LinkId) -> (&Lowered, &Link) {
        let file = &self.files[file];
        (file, &file.links[*at as usize])
    }

    fn rank(&self, link: &Link) -> u32 {
        self.ranks[link.hit.id().0 as usize]
    }

    fn subject(&self, link: &Link) -> End {
        self.stages[usize::from(link.tier.stage)].subject
    }

    /// Builds a group from links of one tier.
    fn build(&self, links: &[LinkId]) -> Arc<Group> {
        let mut links: Vec<_> = links.iter().map(|id| self.link(id)).collect();
        links.sort_by_key(|(_, link)| self.rank(link));
        let mut grids = BTreeMap::<ConditionId, GridBuilder>::new();
        let (mut hasher, mut only_allows) = (self.hasher.build_hasher(), true);
        for (file, link) in links {
            let is_isolation = file.is_isolation(link);
            only_allows &= is_isolation || link.hit.is(Action::Allow);
            (link.peer.condition, link.hit.action_code(), is_isolation).hash(&mut hasher);
            let grid = grids.entry(link.peer.condition).or_default();
            file.add_to_grid(link, self.subject(link), &self.symbols, grid, &mut hasher);
        }
        let grids = grids.into_iter().map(|(peer, grid)| (peer, grid.finish()));
        let hash = hasher.finish();
        Arc::new(Group::new(grids.collect(), Content { hash, only_allows }))
    }

    /// A link as a row of a bit table, with its subject and peer conditions.
    pub fn bit_row(&self, id: &LinkId) -> (BitRow, [ConditionId; 2]) {
        let (file, link) = self.link(id);
        let row = file.bit_row(link, self.subject(link), &self.symbols);
        (row, [link.subject.condition, link.peer.condition])
    }

    pub fn groups_of(&self, subject: ConditionId) -> impl Iterator<Item = (TierId, Arc<Group>)> {
        let built = self.groups.get(&subject).into_iter().flatten();
        built.filter_map(|built| Some((built.tier, built.group.clone()?)))
    }
}

/// The precedence of each rule id: rules as written, then isolations as written.
fn ranks(revision: Revision) -> Arc<[u32]> {
    let blocks = || revision.rule_ids.in_order();
    let rules = blocks().flat_map(|block| (block.first..).take(block.document().rules.len()));
    let isolations = blocks().flat_map(|block| {
        let document = block.document();
        (block.first + document.rules.len() as u32..).take(document.isolations.len())
    });
    let mut ranks = vec![0; revision.rule_ids.bound() as usize];
    for (id, rank) in rules.chain(isolations).zip(0..) {
        ranks[id as usize] = rank;
    }
    ranks.into()
}
