//! The decision for every pair of classes, on every port.
//!
//! Storing every pair would take too much memory. Instead each class has a row, with the decision
//! of the source-subject stages for each destination, and a column, with that of the
//! destination-subject stages for each source. The decision for a pair combines the source's row
//! with the destination's column.

use indexmap::IndexSet;
use picket_model::{Action, AllowOrDeny, End};
use picket_policy::RuleId;

use crate::Family;
use crate::classes::{AddressClasses, ClassId};
use crate::limit::{Budget, TooLarge};
use crate::ports::{PortSet, PortSets, SetId};
use crate::stage::{Cell, Progress, StagePlan};
use crate::step_function::StepFunction;

/// One stage's decision. The order is chosen so that the maximum over all stages is the
/// connection's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Decision {
    AllowedByDefault(RuleId),
    Allowed {
        stage: u16,
        by: RuleId,
    },
    Denied {
        stage: std::cmp::Reverse<u16>,
        by: RuleId,
    },
}

impl Decision {
    pub fn is_allowed(self) -> bool {
        !matches!(self, Self::Denied { .. })
    }

    pub fn decider(self) -> RuleId {
        match self {
            Self::AllowedByDefault(by) | Self::Allowed { by, .. } | Self::Denied { by, .. } => by,
        }
    }

    fn of(plan: &StagePlan, stage: u16, progress: Progress) -> Self {
        let (is_allowed, by) = match progress {
            Progress::Decided(id) => (plan.entry(id).action() == Action::Allow, plan.entry(id).id),
            _ if plan.stage.default == AllowOrDeny::Allow => {
                return Self::AllowedByDefault(RuleId(stage.into()));
            }
            _ => (false, RuleId(stage.into())),
        };
        match is_allowed {
            true => Self::Allowed { stage, by },
            false => Self::Denied {
                stage: std::cmp::Reverse(stage),
                by,
            },
        }
    }
}

/// A decision for each port key.
pub(crate) type Decisions = StepFunction<Decision>;

/// For each peer class, an index into [`Paths::decisions`].
type Line = StepFunction<u32>;

pub(crate) struct Paths {
    rows: Vec<Line>,
    columns: Vec<Line>,
    decisions: IndexSet<Decisions, hashbrown::DefaultHashBuilder>,
    /// The ports that each of the `decisions` allows.
    allowed: Vec<SetId>,
}

impl Paths {
    /// How many sources callers should look up for one destination before moving to the next
    /// destination. One source at a time would miss the cache on every column.
    pub const SOURCES_PER_PASS: usize = 128;

    pub fn of(space: &AddressClasses, sets: &mut PortSets) -> Result<Self, TooLarge> {
        // The minimum, so that any stage's decision replaces it.
        let undecided = StepFunction::constant(Decision::AllowedByDefault(RuleId(0)));
        let mut paths = Self {
            rows: vec![StepFunction::constant(0); space.classes.len()],
            columns: vec![StepFunction::constant(0); space.classes.len()],
            decisions: [undecided].into_iter().collect(),
            allowed: Vec::new(),
        };
        let mut budget = Budget::new();
        for (plan, stage) in StagePlan::all(space).iter().zip(0..) {
            paths.add_stage(space, plan, stage, &mut budget)?;
        }
        let allowed = |decisions: &Decisions| sets.id(PortSet(decisions.map(Decision::is_allowed)));
        paths.allowed = paths.decisions.iter().map(allowed).collect();
        Ok(paths)
    }

    fn add_stage(
        &mut self,
        space: &AddressClasses,
        plan: &StagePlan,
        stage: u16,
        budget: &mut Budget,
    ) -> Result<(), TooLarge> {
        let scopes = Family::BOTH.map(|family| space.classes_where(|c| c.family == family));
        let mut joined = hashbrown::HashMap::new();
        plan.each_subject_group(budget, |group, entries, budget| {
            let subject = group.subjects[0];
            let scope = &scopes[space.family(subject) as usize];
            let cells = plan.walk(subject, entries, scope, budget, |_, _, _| {})?;
            let line = line(&cells, |cell| {
                let decisions = cell
                    .progress
                    .map(|progress| Decision::of(plan, stage, progress));
                self.decisions.insert_full(decisions).0 as u32
            });
            let lines = match plan.stage.subject {
                End::Source => &mut self.rows,
                End::Destination => &mut self.columns,
            };
            for &subject in &group.subjects {
                let so_far = &mut lines[subject as usize];
                *so_far = so_far.zip(&line, |one, other| {
                    *joined.entry((one, other)).or_insert_with(|| {
                        let [one, other] = [one, other].map(|at| &self.decisions[at as usize]);
                        let both = one.zip(other, Decision::max);
                        self.decisions.insert_full(both).0 as u32
                    })
                });
                budget.spend(size_of_val(so_far.starts()) as u64 * Budget::BYTE)?;
            }
            Ok(())
        })
    }

    /// Both classes must have the same family.
    #[inline]
    pub fn allowed(&self, source: ClassId, destination: ClassId, sets: &mut PortSets) -> SetId {
        let leaving = self.allowed[self.rows[source as usize].at(destination) as usize];
        if leaving == SetId::NONE {
            return leaving;
        }
        let arriving = self.allowed[self.columns[destination as usize].at(source) as usize];
        sets.and(leaving, arriving)
    }

    /// Both classes must have the same family.
    pub fn decisions(&self, source: ClassId, destination: ClassId) -> Decisions {
        let leaving = self.rows[source as usize].at(destination) as usize;
        let arriving = self.columns[destination as usize].at(source) as usize;
        self.decisions[leaving].zip(&self.decisions[arriving], Decision::max)
    }
}

/// Builds a row or column from `cells`. The largest cell's value is the background, so its peers
/// need not be visited.
fn line(cells: &[Cell], mut value: impl FnMut(&Cell) -> u32) -> Line {
    let values: Vec<u32> = cells.iter().map(&mut value).collect();
    let largest = (0..cells.len()).max_by_key(|&at| cells[at].peers.len());
    let background = values[largest.expect("a walk starts with one cell")];
    let others = cells
        .iter()
        .zip(values)
        .filter(|(_, value)| *value != background);
    let others = others.flat_map(|(cell, value)| cell.peers.iter().map(move |peer| (peer, value)));
    let mut others: Vec<(u32, u32)> = others.collect();
    others.sort();
    let edges =
        (others.into_iter()).flat_map(|(peer, value)| [(peer, value), (peer + 1, background)]);
    StepFunction::from_starts([(0, background)].into_iter().chain(edges))
}
