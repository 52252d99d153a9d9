//! Fills the cells of a matrix.

use std::collections::BTreeMap;

use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::{IndexMap, IndexSet};
use picket_model::{Action, Rule};
use picket_policy::{Citation, Decider, RuleId};

use super::report::{Access, Decided, Group, Matrix, Outcome};
use crate::classes::{AddressClasses, ClassId};
use crate::paths::{Decisions, Paths, inspected_ports};
use crate::ports::{PortSet, PortSets, SetId};

/// Rules are left out of a matrix whose cells differ in more ways than this.
const MAX_OUTCOMES: usize = 250_000;

pub(super) fn fill_with_access(
    matrix: &mut Matrix,
    space: &AddressClasses,
    paths: &Paths,
    sets: &mut PortSets,
) {
    let asked = sets.id(matrix.ports.clone());
    matrix.cells = vec![Vec::new(); matrix.sources.len()];
    let chunks = matrix.sources.chunks(Paths::SOURCES_PER_PASS);
    for (chunk, rows) in chunks.zip(matrix.cells.chunks_mut(Paths::SOURCES_PER_PASS)) {
        for destination in &matrix.destinations {
            for (source, row) in chunk.iter().zip(&mut *rows) {
                let (mut allows, mut denies) = (false, false);
                for (from, to) in pairs(space, source, destination) {
                    let allowed = paths.allowed(from, to, sets);
                    let allowed = sets.and(allowed, asked);
                    allows |= allowed != SetId::NONE;
                    denies |= allowed != asked;
                    if space.snapshot.has_request_rules() {
                        let inspected = paths.inspected(from, to, sets);
                        denies |= sets.and(inspected, asked) != SetId::NONE;
                    }
                }
                row.push(access(allows, denies) as u32);
            }
        }
    }
    let outcome = |&access| Outcome {
        access,
        decisions: Vec::new(),
    };
    matrix.outcomes = Access::ALL.iter().map(outcome).collect();
    matrix.rules_omitted = true;
}

/// Returns false, and leaves `matrix` unchanged, if there are too many distinct outcomes.
pub(super) fn fill_with_rules(matrix: &mut Matrix, space: &AddressClasses, paths: &Paths) -> bool {
    let mut filler = Filler {
        space,
        paths,
        asked: &matrix.ports,
        decisions: IndexMap::default(),
        known: HashMap::new(),
        outcomes: IndexSet::default(),
        rules: IndexSet::default(),
    };
    let mut cells = Vec::new();
    for source in &matrix.sources {
        cells.push(
            matrix
                .destinations
                .iter()
                .map(|d| filler.cell(source, d))
                .collect(),
        );
        if filler.known.len().max(filler.decisions.len()) > MAX_OUTCOMES {
            return false;
        }
    }
    matrix.cells = cells;
    matrix.rules = (filler
        .rules
        .iter()
        .map(|&id| Citation::of(space.snapshot, id)))
    .collect();
    matrix.outcomes = filler.outcomes.into_iter().collect();
    true
}

fn pairs(
    space: &AddressClasses,
    source: &Group,
    destination: &Group,
) -> impl Iterator<Item = (ClassId, ClassId)> {
    let sources = source.classes.iter();
    let pairs = sources.flat_map(|&from| destination.classes.iter().map(move |&to| (from, to)));
    pairs.filter(|&(from, to)| space.family(from) == space.family(to))
}

fn access(allows: bool, denies: bool) -> Access {
    match (allows, denies) {
        (true, false) => Access::All,
        (true, true) => Access::Some,
        (false, _) => Access::None,
    }
}

struct Filler<'a> {
    space: &'a AddressClasses<'a>,
    paths: &'a Paths,
    asked: &'a PortSet,
    /// Each with the first pair of classes that had it.
    decisions: IndexMap<Decisions, [ClassId; 2], DefaultHashBuilder>,
    /// Caches the outcome for each set of indices into `decisions`.
    known: HashMap<Vec<usize>, u32>,
    outcomes: IndexSet<Outcome, DefaultHashBuilder>,
    rules: IndexSet<RuleId, DefaultHashBuilder>,
}

impl Filler<'_> {
    fn cell(&mut self, source: &Group, destination: &Group) -> u32 {
        let mut met = Vec::new();
        for (from, to) in pairs(self.space, source, destination) {
            let entry = self.decisions.entry(self.paths.decisions(from, to));
            met.push(entry.index());
            entry.or_insert([from, to]);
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
        let (mut allows, mut denies) = (false, false);
        let mut add = |is_denial, id, ports: &PortSet| {
            let so_far = by_rule.entry((is_denial, id)).or_insert_with(PortSet::none);
            *so_far = so_far.or(ports);
        };
        let snapshot = self.space.snapshot;
        let rule = |id| match snapshot.decider(id) {
            Some(Decider::Rule(rule)) => Some(rule),
            _ => None,
        };
        for (decisions, &pair) in met.iter().filter_map(|&at| self.decisions.get_index(at)) {
            for decision in decisions.values() {
                let ports =
                    PortSet(decisions.zip(&self.asked.0, |d, asked| asked && d == decision));
                if !ports.is_empty() {
                    allows |= decision.opens();
                    denies |= !decision.opens() || decision.is_inspected();
                    if let Some(id) = decision.decider() {
                        add(!decision.opens(), id, &ports);
                    }
                }
            }
            for (ports, stages) in inspected_ports(self.space, pair, decisions) {
                let ports = ports.and(self.asked);
                let ids = stages.iter().flat_map(|stage| &stage.rules);
                for &id in ids.filter(|_| !ports.is_empty()) {
                    add(
                        rule(id).is_some_and(|it| it.action != Action::Allow),
                        id,
                        &ports,
                    );
                }
            }
        }
        let decisions = by_rule.into_iter().map(|((_, id), ports)| Decided {
            ports,
            rule: self.rules.insert_full(id).0,
            requests: (rule(id).into_iter().flat_map(Rule::request_matches))
                .map(ToString::to_string)
                .collect(),
        });
        Outcome {
            access: access(allows, denies),
            decisions: decisions.collect(),
        }
    }
}
