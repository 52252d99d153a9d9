//! Says who can reach whom, by namespace or by workload.

mod page;
mod table;

use std::collections::BTreeMap;

use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexSet;
use picket_model::{Kind, Name, Policy};
use picket_policy::RuleId;
use serde::Serialize;

use crate::limit::{self, TooLarge};
use crate::paths::{Decisions, Paths};
use crate::ports::{PortSet, PortSets};
use crate::space::{self, ClassId, Space, Spans};
use crate::{Citation, has_stand_ins, path_name, workload_name};

const MAX_CELLS: u64 = 25_000_000;
const MAX_PAIRS: u64 = 100_000_000;
const MAX_OUTCOMES: u64 = 1_000_000;

picket_model::keywords! {
    pub enum Grouping {
        Namespace = "namespace",
        Workload = "workload",
    }
}

pub struct Options {
    pub by: Grouping,
    /// Only sources whose names hold this text.
    pub from: String,
    /// Only destinations whose names hold this text.
    pub to: String,
    pub ports: PortSet,
}

/// The field names are its JSON. Cells are many and their outcomes few, so they go by index.
#[derive(Debug, Serialize)]
pub struct Matrix {
    pub by: Grouping,
    #[serde(flatten)]
    pub ports: PortSet,
    pub sources: Vec<Group>,
    pub destinations: Vec<Group>,
    /// For each source and each destination, an index into `outcomes`.
    pub cells: Vec<Vec<u32>>,
    pub outcomes: Vec<Outcome>,
    pub rules: Vec<Citation>,
    pub stand_ins: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    /// Where it is. Outside addresses have none.
    pub cluster: Option<Name>,
    #[serde(skip)]
    classes: Vec<ClassId>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Outcome {
    pub access: Access,
    /// Those that allow come first. Empty if the two groups share no address family.
    pub decisions: Vec<Decided>,
}

picket_model::keywords! {
    pub enum Access {
        /// Every member reaches every member, on all the ports asked about.
        All = "all",
        Some = "some",
        None = "none",
    }
}

/// The ports that one rule decides, for some members at least.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Decided {
    #[serde(flatten)]
    pub ports: PortSet,
    /// An index into [`Matrix::rules`].
    pub rule: usize,
}

pub fn matrix(policy: &Policy, options: &Options) -> Result<Matrix, TooLarge> {
    let (snapshot, spans) = (space::compile(policy), Spans::of(&[policy]));
    let space = Space::new(&snapshot, &spans)?;
    let groups = groups(&space, &spans, options.by);
    let [sources, destinations] = [&options.from, &options.to].map(|text| {
        let wanted = groups.iter().filter(|group| group.name.contains(text));
        wanted.cloned().collect::<Vec<Group>>()
    });
    limit::at_most(
        MAX_CELLS,
        (sources.len() * destinations.len()) as u64,
        "cells",
    )?;
    let size = |groups: &[Group]| groups.iter().map(|g| g.classes.len() as u64).sum::<u64>();
    let pairs = size(&sources) * size(&destinations);
    limit::at_most(MAX_PAIRS, pairs, "pairs of differently treated ends")?;

    let mut filler = Filler {
        paths: Paths::of(&space, &mut PortSets::new())?,
        space: &space,
        asked: &options.ports,
        decisions: IndexSet::default(),
        known: HashMap::new(),
        outcomes: IndexSet::default(),
        rules: IndexSet::default(),
    };
    let mut cells = Vec::new();
    for source in &sources {
        cells.push(
            destinations
                .iter()
                .map(|d| filler.cell(source, d))
                .collect(),
        );
        let kept = filler.known.len().max(filler.decisions.len());
        limit::at_most(MAX_OUTCOMES, kept as u64, "or more different cells")?;
    }
    Ok(Matrix {
        by: options.by,
        ports: options.ports.clone(),
        sources,
        destinations,
        cells,
        outcomes: filler.outcomes.into_iter().collect(),
        rules: (filler.rules.iter().map(|&id| Citation::of(&snapshot, id))).collect(),
        stand_ins: has_stand_ins(policy),
    })
}

/// By cluster: its pods, its nodes, its other addresses. Then what is outside.
fn groups(space: &Space, spans: &Spans, by: Grouping) -> Vec<Group> {
    let mut groups = BTreeMap::<_, Vec<ClassId>>::new();
    for (endpoint, classes) in space.endpoints() {
        let is_node = endpoint.kind == Kind::Node;
        let name = match by {
            Grouping::Namespace if !is_node => path_name(&[&endpoint.cluster, &endpoint.namespace]),
            _ => workload_name(endpoint),
        };
        let key = (false, Some(&endpoint.cluster), u8::from(is_node), name);
        groups.entry(key).or_default().extend(classes);
    }
    for place in spans
        .iter()
        .flat_map(|span| space::bare_places(space.snapshot, span))
    {
        let Some(class) = space.class_of(&place) else {
            continue;
        };
        let cluster = place.cluster().map(|id| space.snapshot.cluster_name(id));
        let name = cluster.map_or("outside".into(), |name| format!("{name} (other addresses)"));
        groups
            .entry((cluster.is_none(), cluster, 2, name))
            .or_default()
            .push(class);
    }
    let groups = groups
        .into_iter()
        .map(|((_, cluster, _, name), mut classes)| {
            classes.sort_unstable();
            classes.dedup();
            let cluster = cluster.cloned();
            Group {
                name,
                cluster,
                classes,
            }
        });
    groups.collect()
}

struct Filler<'a> {
    space: &'a Space<'a>,
    paths: Paths,
    asked: &'a PortSet,
    decisions: IndexSet<Decisions, DefaultHashBuilder>,
    /// The outcome of each set of `decisions` that a cell has had.
    known: HashMap<Vec<usize>, u32>,
    outcomes: IndexSet<Outcome, DefaultHashBuilder>,
    rules: IndexSet<RuleId, DefaultHashBuilder>,
}

impl Filler<'_> {
    fn cell(&mut self, source: &Group, destination: &Group) -> u32 {
        let mut met = Vec::new();
        for &from in &source.classes {
            for &to in &destination.classes {
                if self.space.family(from) == self.space.family(to) {
                    met.push(self.decisions.insert_full(self.paths.decisions(from, to)).0);
                }
            }
        }
        met.sort_unstable();
        met.dedup();
        if let Some(&outcome) = self.known.get(&met) {
            return outcome;
        }
        let outcome = self.outcome(&met);
        let outcome = self.outcomes.insert_full(outcome).0 as u32;
        met.shrink_to_fit();
        self.known.insert(met, outcome);
        outcome
    }

    fn outcome(&mut self, met: &[usize]) -> Outcome {
        let mut by_rule = BTreeMap::new();
        for decisions in met.iter().map(|&at| &self.decisions[at]) {
            for decision in decisions.values() {
                let ports =
                    PortSet(decisions.zip(&self.asked.0, |d, asked| asked && d == decision));
                if !ports.is_empty() {
                    let key = (!decision.is_allowed(), decision.decider());
                    let so_far = by_rule.entry(key).or_insert_with(PortSet::none);
                    *so_far = so_far.or(&ports);
                }
            }
        }
        let has = |denial| by_rule.keys().any(|&(denies, _)| denies == denial);
        let access = match (has(false), has(true)) {
            (true, false) => Access::All,
            (true, true) => Access::Some,
            (false, _) => Access::None,
        };
        let decisions = by_rule.into_iter().map(|((_, id), ports)| Decided {
            ports,
            rule: self.rules.insert_full(id).0,
        });
        let decisions = decisions.collect();
        Outcome { access, decisions }
    }
}
