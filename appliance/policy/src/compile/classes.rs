//! Sorts endpoints into classes. Classes last until a rule or a namespace changes; until then a
//! new pod joins one or adds one, and touches no rule's table.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;
use picket_model::{End, Endpoint, Port};

use super::revision::Revision;
use super::rules::{Built, Rules};
use super::selector_index::SelectorIndex;
use crate::class::ClassId;
use crate::condition::Candidate;
use crate::error::{Error, MAX_MEMBERSHIPS};
use crate::locate::EndpointIndex;
use crate::numbering::Block;
use crate::tables::{Class, ConditionId, Group, TierId, ports};

/// A subject with more groups than this in one tier has them merged.
const MAX_GROUPS: usize = 8;
/// The largest groups stay out of a merge: they would be copied for many classes.
const UNMERGED: usize = 3;
/// How many rules and ranges may be copied into merged groups, in all. Past it, groups stay apart.
const MERGE_BUDGET: usize = 1_000_000;

/// Classes that may pile up, beyond as many again as there were at first.
const SPARE_CLASSES: usize = 4096;

type Names = Vec<(Port, u32)>;

pub(super) struct Classes {
    index: SelectorIndex,
    table: Vec<Class>,
    known: HashMap<(Arc<[ConditionId]>, Names), ClassId>,
    /// By the subject conditions that went into them.
    merged: HashMap<(TierId, Vec<ConditionId>), Arc<Group>>,
    merged_weight: usize,
    memberships: usize,
    /// The number of classes when every endpoint had been given one.
    first_count: Option<usize>,
}

impl Classes {
    pub fn new(rules: &Rules, revision: Revision) -> Result<Self, Error> {
        let mut classes = Self {
            index: SelectorIndex::new(&rules.symbols.conditions),
            table: Vec::new(),
            known: HashMap::new(),
            merged: HashMap::new(),
            merged_weight: 0,
            memberships: 0,
            first_count: None,
        };
        let clusters = revision.policy.clusters().iter();
        for location in std::iter::once(None).chain(clusters.map(|cluster| Some(&cluster.name))) {
            let candidate = Candidate {
                endpoint: None,
                location,
                namespaces: revision.namespaces,
            };
            let met = classes.index.met_by(candidate, &rules.symbols.conditions);
            classes.add(rules, met.into(), &[])?;
        }
        Ok(classes)
    }

    /// Whether so many classes were added that most may belong to pods long gone.
    pub fn has_too_many_unused(&self) -> bool {
        (self.first_count).is_some_and(|first| self.table.len() > 2 * first + SPARE_CLASSES)
    }

    pub fn table(&self) -> Box<[Class]> {
        self.table.as_slice().into()
    }

    /// Gives the endpoints of `blocks` their classes.
    pub fn assign(
        &mut self,
        rules: &Rules,
        revision: Revision,
        endpoints: &mut EndpointIndex,
        blocks: &[Block],
    ) -> Result<(), Error> {
        let mut seen = HashMap::new();
        let mut look = (Vec::new(), Names::new());
        endpoints.classify(blocks, |endpoint| {
            look.0.clear();
            self.index.describe(endpoint, &mut look.0);
            look.1.clear();
            for (name, named) in endpoint.ports.iter() {
                if let Some(name) = rules.symbols.port_names.number(name) {
                    let keyed = |&port: &Port| (port, ports::named(name, port.protocol));
                    look.1.extend(named.iter().map(keyed));
                }
            }
            if let Some(&class) = seen.get(&look) {
                return Ok(class);
            }
            let class = self.class_of(rules, revision, endpoint, look.1.clone())?;
            seen.insert(look.clone(), class);
            Ok(class)
        })?;
        self.first_count.get_or_insert(self.table.len());
        Ok(())
    }

    fn class_of(
        &mut self,
        rules: &Rules,
        revision: Revision,
        endpoint: &Endpoint,
        names: Names,
    ) -> Result<ClassId, Error> {
        let candidate = Candidate {
            endpoint: Some(endpoint),
            location: Some(&endpoint.cluster),
            namespaces: revision.namespaces,
        };
        let key = (
            self.index
                .met_by(candidate, &rules.symbols.conditions)
                .into(),
            names,
        );
        if let Some(&class) = self.known.get(&key) {
            return Ok(class);
        }
        let class = self.add(rules, key.0.clone(), &key.1)?;
        self.known.insert(key, class);
        Ok(class)
    }

    fn add(
        &mut self,
        rules: &Rules,
        conditions: Arc<[ConditionId]>,
        names: &[(Port, u32)],
    ) -> Result<ClassId, Error> {
        let subjects = conditions.iter().copied().chain([ConditionId::NONE]);
        let mut built: Vec<_> = subjects
            .flat_map(|id| rules.groups_of(id).iter().map(move |built| (id, built)))
            .collect();
        self.memberships += conditions.len() + built.len();
        if self.memberships > MAX_MEMBERSHIPS {
            return Err(Error::TooManyMatches);
        }
        built.sort_by_key(|(_, built)| (built.tier, Reverse(built.weight)));
        let mut groups = Vec::new();
        for mut tier in built.chunk_by(|a, b| a.1.tier == b.1.tier) {
            if tier.len() > MAX_GROUPS
                && let Some(merged) = self.merge(rules, &tier[UNMERGED..])
            {
                groups.push((tier[0].1.tier, merged));
                tier = &tier[..UNMERGED];
            }
            groups.extend(tier.iter().map(|(_, b)| (b.tier, b.group.clone())));
        }
        let stages = rules.stages();
        let groups = [End::Source, End::Destination].map(|end| {
            let is_subject = |tier: &TierId| stages[usize::from(tier.stage)].subject == end;
            groups
                .iter()
                .filter(|(tier, _)| is_subject(tier))
                .cloned()
                .collect()
        });
        self.table.push(Class {
            conditions,
            names: names.into(),
            groups,
        });
        Ok(ClassId(self.table.len() as u32 - 1))
    }

    fn merge(&mut self, rules: &Rules, groups: &[(ConditionId, &Built)]) -> Option<Arc<Group>> {
        let key = (groups[0].1.tier, groups.iter().map(|(id, _)| *id).collect());
        if let Some(merged) = self.merged.get(&key) {
            return Some(merged.clone());
        }
        let weight: usize = groups.iter().map(|(_, built)| built.weight).sum();
        if self.merged_weight + weight > MERGE_BUDGET {
            return None;
        }
        self.merged_weight += weight;
        let merged = rules.build(groups.iter().flat_map(|(_, built)| &built.links));
        self.merged.insert(key, merged.clone());
        Some(merged)
    }
}
