//! Sorts links into groups and builds their tables. A group whose links are unchanged is reused.

use std::sync::Arc;

use hashbrown::HashMap;

use super::lower::{self, Link, Lowered, Symbols};
use super::revision::Revision;
use crate::tables::{ConditionId, GridBuilder, Group, Stage, TierId};
use crate::{ClusterId, Error};

/// Identifies a link by the first rule id of its file and its position there. The next revision
/// gives that id to no other file.
type LinkId = (u32, u32);

/// The links of one tier that have one subject condition.
pub(super) struct Built {
    pub tier: TierId,
    pub links: Vec<LinkId>,
    /// How many links and ranges it was built from.
    pub weight: usize,
    pub group: Arc<Group>,
}

#[derive(Default)]
pub(super) struct Rules {
    pub symbols: Symbols,
    stages: Arc<[Stage]>,
    ranks: Arc<[u32]>,
    files: HashMap<u32, Lowered>,
    groups: HashMap<ConditionId, Vec<Built>>,
}

impl Rules {
    /// Updates to a revision that declares the same stages as the previous one.
    pub fn update(&mut self, revision: Revision) -> Result<(), Error> {
        let policy = revision.policy;
        let stages = policy.stages().iter().map(|stage| Stage {
            subject: stage.subject,
            view: stage.view.as_ref().map(|v| ClusterId::declared(policy, v)),
            default: stage.default.into(),
        });
        self.stages = stages.collect();
        self.ranks = ranks(revision);
        self.lower(revision)?;
        self.regroup(revision);
        Ok(())
    }

    fn lower(&mut self, revision: Revision) -> Result<(), Error> {
        let tiers = lower::tiers(revision.policy);
        let mut earlier = std::mem::take(&mut self.files);
        let blocks = || revision.rule_ids.in_order();
        (self.files).extend(blocks().filter_map(|block| earlier.remove_entry(&block.first)));
        let mut spent = self.files.values().map(|file| file.links.len()).sum();
        for block in blocks() {
            if !self.files.contains_key(&block.first) {
                let file = Lowered::new(block, &tiers, &mut self.symbols, spent)?;
                spent += file.links.len();
                self.files.insert(block.first, file);
            }
        }
        let links = self.files.values().flat_map(|file| &file.links);
        let conditions = links.flat_map(|link| [link.subject.condition, link.peer.condition]);
        let conditions = conditions.filter(|&id| id != ConditionId::NONE);
        self.symbols.conditions.keep_only(conditions.map(|id| id.0));
        let names = self.files.values().flat_map(|file| &file.port_names);
        self.symbols.port_names.keep_only(names.copied());
        Ok(())
    }

    fn regroup(&mut self, revision: Revision) {
        let mut members = HashMap::<(ConditionId, TierId), Vec<LinkId>>::new();
        for block in revision.rule_ids.in_order() {
            for (link, at) in self.files[&block.first].links.iter().zip(0..) {
                let links = members.entry((link.subject.condition, link.tier));
                links.or_default().push((block.first, at));
            }
        }
        let earlier = std::mem::take(&mut self.groups);
        for ((subject, tier), mut links) in members {
            let mut candidates = earlier.get(&subject).into_iter().flatten();
            let (weight, group) = match candidates.find(|built| built.links == links) {
                Some(built) => (built.weight, built.group.clone()),
                None => {
                    let weight = links.iter().map(|id| self.link(id).1.weight()).sum();
                    (weight, self.build(links.iter()))
                }
            };
            links.shrink_to_fit();
            let built = self.groups.entry(subject).or_default();
            built.reserve_exact(1);
            built.push(Built {
                tier,
                links,
                weight,
                group,
            });
        }
    }

    fn link(&self, (file, at): &LinkId) -> (&Lowered, &Link) {
        let file = &self.files[file];
        (file, &file.links[*at as usize])
    }

    /// Builds a group from links of one tier.
    pub fn build<'a>(&self, links: impl Iterator<Item = &'a LinkId>) -> Arc<Group> {
        let mut links: Vec<_> = links.map(|id| self.link(id)).collect();
        links.sort_by_key(|(_, link)| (link.peer.condition, self.ranks[link.hit.id().0 as usize]));
        let grids = links.chunk_by(|a, b| a.1.peer.condition == b.1.peer.condition);
        let grids = grids.map(|links| {
            let mut grid = GridBuilder::default();
            for (file, link) in links {
                let subject = self.stages[usize::from(link.tier.stage)].subject;
                file.add_to_grid(link, subject, &self.symbols, &mut grid);
            }
            (links[0].1.peer.condition, grid.finish())
        });
        Arc::new(Group::new(grids.collect()))
    }

    pub fn groups_of(&self, subject: ConditionId) -> &[Built] {
        self.groups.get(&subject).map_or(&[], Vec::as_slice)
    }

    pub fn stages(&self) -> Arc<[Stage]> {
        self.stages.clone()
    }

    pub fn ranks(&self) -> Arc<[u32]> {
        self.ranks.clone()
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
