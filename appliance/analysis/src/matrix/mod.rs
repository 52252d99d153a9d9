//! Says who can reach whom, by namespace or by workload.

mod cells;
mod page;
mod table;

use std::collections::BTreeMap;

use picket_model::{Kind, Name, Policy};
use picket_policy::Citation;
use serde::Serialize;

use crate::limit::{self, TooLarge};
use crate::paths::Paths;
use crate::ports::{PortSet, PortSets};
use crate::space::{self, ClassId, Space, Spans};
use crate::{has_stand_ins, path_name, workload_name};

const MAX_CELLS: u64 = 36_000_000;
const MAX_PAIRS: u64 = 100_000_000;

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
    /// Whether to find the deciding rules, which takes far longer than the verdicts.
    pub with_rules: bool,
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
    /// Whether outcomes have only their `access`.
    pub rules_omitted: bool,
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

    let mut sets = PortSets::new();
    let paths = Paths::of(&space, &mut sets)?;
    let mut matrix = Matrix {
        by: options.by,
        ports: options.ports.clone(),
        sources,
        destinations,
        cells: Vec::new(),
        outcomes: Vec::new(),
        rules: Vec::new(),
        rules_omitted: false,
        stand_ins: has_stand_ins(policy),
    };
    if !(options.with_rules && cells::fill_with_rules(&mut matrix, &space, &paths)) {
        cells::fill_with_access(&mut matrix, &space, &paths, &mut sets);
    }
    Ok(matrix)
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
