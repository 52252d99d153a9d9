//! The decision for every pair of classes, on every port.
//!
//! Storing every pair would take too much memory. Instead each class has a row, with the decision
//! of the source-subject stages for each destination, and a column, with that of the
//! destination-subject stages for each source. The decision for a pair combines the source's row
//! with the destination's column.

use indexmap::IndexSet;
use picket_model::{Action, AllowOrDeny, End};
use picket_policy::{Connection, RuleId, StageRules};

use crate::Family;
use crate::classes::{AddressClasses, ClassId};
use crate::limit::{Budget, TooLarge};
use crate::ports::{PortSet, PortSets, SetId, port_of};
use crate::stage::{Cell, ConditionsMet, Progress, StagePlan};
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
    /// It depends on the request. Equal numbers mean the same rules with conditions.
    Inspected(u64),
    Denied {
        stage: std::cmp::Reverse<u16>,
        by: RuleId,
    },
}

impl Decision {
    /// Whether the connection may open, inspected or not.
    pub fn opens(self) -> bool {
        !matches!(self, Self::Denied { .. })
    }

    pub fn is_inspected(self) -> bool {
        matches!(self, Self::Inspected(_))
    }

    pub fn decider(self) -> Option<RuleId> {
        match self {
            Self::AllowedByDefault(by) | Self::Allowed { by, .. } | Self::Denied { by, .. } => {
                Some(by)
            }
            Self::Inspected(_) => None,
        }
    }

    /// The decision of two stages together.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Inspected(one), Self::Inspected(other)) => {
                Self::Inspected(one.wrapping_add(other))
            }
            _ => self.max(other),
        }
    }

    /// This decision, for a connection that met rules with conditions on its way to it.
    fn after(self, met: ConditionsMet) -> Self {
        match self.opens() {
            true if met.some_deny => Self::Inspected(met.hash.rotate_left(1)),
            false if met.some_allow => Self::Inspected(met.hash),
            _ => self,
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
    /// The ports that each of the `decisions` opens.
    allowed: Vec<SetId>,
    /// Those of them on which it depends on the request.
    inspected: Vec<SetId>,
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
            inspected: Vec::new(),
        };
        let mut budget = Budget::new();
        for (plan, stage) in StagePlan::all(space).iter().zip(0..) {
            paths.add_stage(space, plan, stage, &mut budget)?;
        }
        [paths.allowed, paths.inspected] = [Decision::opens, Decision::is_inspected].map(|test| {
            let ports = |decisions: &Decisions| sets.id(PortSet(decisions.map(test)));
            paths.decisions.iter().map(ports).collect()
        });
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
                let decisions = cell.progress.zip(&cell.conditions, |progress, met| {
                    Decision::of(plan, stage, progress).after(met)
                });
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
                        let both = one.zip(other, Decision::and);
                        self.decisions.insert_full(both).0 as u32
                    })
                });
                budget.spend(size_of_val(so_far.starts()) as u64 * Budget::BYTE)?;
            }
            Ok(())
        })
    }

    /// The ports on which a connection opens. Both classes must have the same family.
    #[inline]
    pub fn allowed(&self, source: ClassId, destination: ClassId, sets: &mut PortSets) -> SetId {
        let leaving = self.allowed[self.rows[source as usize].at(destination) as usize];
        if leaving == SetId::NONE {
            return leaving;
        }
        let arriving = self.allowed[self.columns[destination as usize].at(source) as usize];
        sets.and(leaving, arriving)
    }

    /// Those of [`Self::allowed`] on which it depends on the request.
    pub fn inspected(&self, source: ClassId, destination: ClassId, sets: &mut PortSets) -> SetId {
        let leaving = self.inspected[self.rows[source as usize].at(destination) as usize];
        let arriving = self.inspected[self.columns[destination as usize].at(source) as usize];
        match sets.or(leaving, arriving) {
            SetId::NONE => SetId::NONE,
            either => {
                let allowed = self.allowed(source, destination, sets);
                sets.and(either, allowed)
            }
        }
    }

    /// Both classes must have the same family.
    pub fn decisions(&self, source: ClassId, destination: ClassId) -> Decisions {
        let leaving = self.rows[source as usize].at(destination) as usize;
        let arriving = self.columns[destination as usize].at(source) as usize;
        self.decisions[leaving].zip(&self.decisions[arriving], Decision::and)
    }
}

/// The inspected ports among `decisions`, which are those between two classes, in sets that have the
/// same rules for their requests.
pub(crate) fn inspected_ports(
    space: &AddressClasses,
    [source, destination]: [ClassId; 2],
    decisions: &Decisions,
) -> Vec<(PortSet, Vec<StageRules>)> {
    let mut seen = hashbrown::HashSet::new();
    let steps = decisions.starts().iter();
    let firsts = steps.filter(|(_, it)| it.is_inspected() && seen.insert(*it));
    let sets = firsts.filter_map(|&(key, decision)| {
        let connection = Connection {
            source: *space.example(source),
            destination: *space.example(destination),
            port: port_of(key)?,
        };
        let ports = PortSet(decisions.map(|it| it == decision));
        Some((ports, space.snapshot.direct_request_rules(&connection)))
    });
    sets.collect()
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
