//! The decision for every pair of classes, on every port.
//!
//! The pairs are never stored. Each class has a row that says what the stages that guard sources
//! make of each destination, and a column for the stages that guard destinations. A pair's
//! decisions are where its row and column meet.

use indexmap::IndexSet;
use picket_model::{Action, AllowOrDeny, End};
use picket_policy::RuleId;

use crate::Family;
use crate::limit::{Budget, TooLarge};
use crate::ports::{PortSet, PortSets, SetId};
use crate::space::{ClassId, Space};
use crate::steps::Steps;
use crate::walk::{Cell, Mark, Plan};

/// One stage's decision. Of several, the greatest is the connection's.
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

    fn of(plan: &Plan, stage: u16, mark: Mark) -> Self {
        let (is_allowed, by) = match mark {
            Mark::Decided(id) => (plan.entry(id).action() == Action::Allow, plan.entry(id).id),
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
pub(crate) type Decisions = Steps<Decision>;

/// For each peer class, an index into [`Paths::decisions`].
type Line = Steps<u32>;

pub(crate) struct Paths {
    rows: Vec<Line>,
    columns: Vec<Line>,
    decisions: IndexSet<Decisions, hashbrown::DefaultHashBuilder>,
    /// The ports that each of the `decisions` allows.
    allowed: Vec<SetId>,
}

impl Paths {
    /// How many sources to look up for one destination before going to the next. Taking one
    /// source at a time would miss the cache on every column.
    pub const BAND: usize = 128;

    pub fn of(space: &Space, sets: &mut PortSets) -> Result<Self, TooLarge> {
        // The least decision, which any stage's replaces.
        let undecided = Steps::constant(Decision::AllowedByDefault(RuleId(0)));
        let mut paths = Self {
            rows: vec![Steps::constant(0); space.classes.len()],
            columns: vec![Steps::constant(0); space.classes.len()],
            decisions: [undecided].into_iter().collect(),
            allowed: Vec::new(),
        };
        let mut budget = Budget::new();
        for (plan, stage) in Plan::all(space).iter().zip(0..) {
            paths.add_stage(space, plan, stage, &mut budget)?;
        }
        let allowed = |decisions: &Decisions| sets.id(PortSet(decisions.map(Decision::is_allowed)));
        paths.allowed = paths.decisions.iter().map(allowed).collect();
        Ok(paths)
    }

    fn add_stage(
        &mut self,
        space: &Space,
        plan: &Plan,
        stage: u16,
        budget: &mut Budget,
    ) -> Result<(), TooLarge> {
        let scopes = Family::BOTH.map(|family| space.classes_where(|c| c.family == family));
        let mut joined = hashbrown::HashMap::new();
        plan.each_profile(budget, |profile, entries, budget| {
            let subject = profile.subjects[0];
            let scope = &scopes[space.family(subject) as usize];
            let cells = plan.walk(subject, entries, scope, budget, |_, _, _| {})?;
            let line = line(&cells, |cell| {
                let decisions = cell.marks.map(|mark| Decision::of(plan, stage, mark));
                self.decisions.insert_full(decisions).0 as u32
            });
            let lines = match plan.stage.subject {
                End::Source => &mut self.rows,
                End::Destination => &mut self.columns,
            };
            for &subject in &profile.subjects {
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

    /// Both classes are of one family.
    #[inline]
    pub fn allowed(&self, source: ClassId, destination: ClassId, sets: &mut PortSets) -> SetId {
        let leaving = self.allowed[self.rows[source as usize].at(destination) as usize];
        if leaving == SetId::NONE {
            return leaving;
        }
        let arriving = self.allowed[self.columns[destination as usize].at(source) as usize];
        sets.and(leaving, arriving)
    }

    /// Both classes are of one family.
    pub fn decisions(&self, source: ClassId, destination: ClassId) -> Decisions {
        let leaving = self.rows[source as usize].at(destination) as usize;
        let arriving = self.columns[destination as usize].at(source) as usize;
        self.decisions[leaving].zip(&self.decisions[arriving], Decision::max)
    }
}

/// Lays cells out by peer. The largest fills the gaps, so its peers need no visit.
fn line(cells: &[Cell], mut value: impl FnMut(&Cell) -> u32) -> Line {
    let values: Vec<u32> = cells.iter().map(&mut value).collect();
    let largest = (0..cells.len()).max_by_key(|&at| cells[at].peers.len());
    let filler = values[largest.expect("a walk starts with one cell")];
    let others = cells
        .iter()
        .zip(values)
        .filter(|(_, value)| *value != filler);
    let others = others.flat_map(|(cell, value)| cell.peers.iter().map(move |peer| (peer, value)));
    let mut others: Vec<(u32, u32)> = others.collect();
    others.sort();
    let edges = (others.into_iter()).flat_map(|(peer, value)| [(peer, value), (peer + 1, filler)]);
    Steps::from_starts([(0, filler)].into_iter().chain(edges))
}
