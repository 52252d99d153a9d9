//! Says who can reach whom, by namespace or by workload.

mod cells;
mod page;
mod report;
mod table;

use std::collections::BTreeMap;

use picket_model::{Kind, Policy};

pub use report::{Access, Decided, Group, Grouping, Matrix, Outcome};

use crate::classes::{self, AddressClasses, ClassId, Spans};
use crate::limit::{self, TooLarge};
use crate::names::{path_name, workload_name};
use crate::paths::Paths;
use crate::ports::{PortSet, PortSets};
use crate::stand_ins::has_stand_ins;

const MAX_CELLS: u64 = 36_000_000;
const MAX_PAIRS: u64 = 100_000_000;

pub struct Options {
    pub by: Grouping,
    /// Only sources whose names contain this text.
    pub from: String,
    /// Only destinations whose names contain this text.
    pub to: String,
    pub ports: PortSet,
    /// Whether to find the deciding rules, which takes far longer than the verdicts.
    pub with_rules: bool,
}

pub fn matrix(policy: &Policy, options: &Options) -> Result<Matrix, TooLarge> {
    let snapshot = classes::compile(policy);
    let spans = Spans::of(&[snapshot.policy()]);
    let space = AddressClasses::new(&snapshot, &spans)?;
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

/// The groups in display order: for each cluster its pods, nodes and other addresses, and then the
/// outside addresses.
fn groups(space: &AddressClasses, spans: &Spans, by: Grouping) -> Vec<Group> {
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
    for location in spans
        .iter()
        .flat_map(|span| classes::bare_locations(space.snapshot, span))
    {
        let Some(class) = space.class_of(&location) else {
            continue;
        };
        let cluster = location.cluster().map(|id| space.snapshot.cluster_name(id));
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
