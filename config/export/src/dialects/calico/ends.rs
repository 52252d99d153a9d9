//! Lowers the conditions on one end of a connection: selectors, network sets and ranges together.

use picket_model::{Action, Cidr, Selector};

use super::pods;
use super::sets::{Selected, Sets};
use crate::dialects::stages::Stages;
use crate::dialects::writer::anyone;
use crate::objects::calico::{Entity, Expression, Selection};
use crate::objects::schema::all_addresses;
use crate::world::Ranges;
use crate::world::budget::{Allowance, Metered};

/// The pods that a policy applies to.
pub struct Subjects<'a> {
    pub expression: &'a Expression,
    pub selectors: Vec<Selector>,
}

pub struct End<'a> {
    stages: &'a Stages<'a>,
    allowance: &'a Allowance<'a>,
    entity: &'a Entity,
    /// The policy's subjects, if they are at this end.
    subjects: Option<&'a Subjects<'a>>,
    pub sets: Selected,
}

/// The addresses in both, where `None` is every address.
fn both(one: Option<&[Cidr]>, other: Option<&[Cidr]>) -> Option<Vec<Cidr>> {
    let (Some(one), Some(other)) = (one, other) else {
        return one.or(other).map(Vec::from);
    };
    let [one, other] = [one, other].map(|it| Ranges::from_iter(it.iter().copied()));
    let inside_other = one.iter().filter(|it| other.covers(*it));
    let inside_one = other.iter().filter(|it| one.covers(*it));
    Some(inside_other.chain(inside_one).collect())
}

impl<'a> End<'a> {
    pub fn new(
        stages: &'a Stages<'a>,
        sets: &Sets<'_>,
        entity: &'a Entity,
        subjects: Option<&'a Subjects<'a>>,
        allowance: &'a Allowance<'a>,
    ) -> Metered<Self> {
        let sets = match &entity.selection {
            Selection::Any => Selected::default(),
            Selection::Only(it) | Selection::AllBut(it) => sets.select(it, allowance)?,
        };
        Ok(Self {
            stages,
            allowance,
            entity,
            subjects,
            sets,
        })
    }

    /// Its selectors in a rule with `action`. `backends` narrows them to a Service's endpoints.
    pub fn selectors(&self, action: Action, backends: Option<&[Cidr]>) -> Metered<Vec<Selector>> {
        let (entity, everything) = (self.entity, all_addresses());
        let within = both(entity.nets.as_deref(), backends);
        let (within, holes) = (within.as_deref(), entity.not_nets.as_slice());
        // An invalid set holds whatever makes a deny widest, or an allow narrowest.
        let of_sets = |is_negated: bool| match self.sets.has_invalid {
            true if is_negated == (action == Action::Allow) => everything.as_slice(),
            _ => self.sets.nets.as_slice(),
        };
        let unselected = anyone();
        let anyone = self.subjects.map_or(&unselected, |it| &it.selectors);
        match &entity.selection {
            Selection::Any => self.at(anyone, within, holes),
            Selection::Only(expression) => {
                let mut selectors = self.at(&self.pods(expression, true)?, within, holes)?;
                let in_sets = both(Some(of_sets(false)), within);
                selectors.append(&mut self.at(anyone, in_sets.as_deref(), holes)?);
                Ok(selectors)
            }
            Selection::AllBut(expression) => {
                let holes = [holes, of_sets(true)].concat();
                self.at(&self.pods(expression, false)?, within, &holes)
            }
        }
    }

    /// The pods that `expression` selects or, unless it `holds`, everything else at this end.
    fn pods(&self, expression: &Expression, holds: bool) -> Metered<Vec<Selector>> {
        let Stages { world, cluster, .. } = self.stages;
        if let Some(subjects) = self.subjects {
            let conditions = [(subjects.expression, true), (expression, holds)];
            return pods::subjects(cluster, &conditions, self.allowance);
        }
        let selected = pods::peers(world, cluster, expression, self.allowance)?;
        Ok(match holds {
            true => selected,
            false => vec![Selector {
                except: selected,
                ..Selector::default()
            }],
        })
    }

    /// Narrows `conditions`, which have no ranges, to the addresses `within` and outside `holes`.
    fn at(
        &self,
        conditions: &[Selector],
        within: Option<&[Cidr]>,
        holes: &[Cidr],
    ) -> Metered<Vec<Selector>> {
        if within.is_none() && holes.is_empty() {
            self.allowance.check_copies(conditions, 1)?;
            return Ok(conditions.to_vec());
        }
        let everything = all_addresses();
        let within = within.unwrap_or(&everything);
        self.allowance
            .spend(size_of_val(within) + size_of_val(holes))?;
        let [within, holes] = [within, holes].map(|it| Ranges::from_iter(it.iter().copied()));
        let mut places = Vec::new();
        for range in within.iter().filter(|it| !holes.covers(*it)) {
            places.extend(self.stages.cluster.addresses(range, holes.inside(range)));
            self.allowance.check(size_of_val(places.as_slice()))?;
        }
        self.allowance.check_copies(conditions, places.len())?;
        self.allowance.check_copies(&places, conditions.len())?;
        let mut selectors = Vec::new();
        for condition in conditions {
            // A place that requires a kind is a remapped node.
            let is_possible = |it: &&Selector| it.kind.and(condition.required_kind()).is_none();
            selectors.extend(places.iter().filter(is_possible).map(|place| Selector {
                cidr: place.cidr,
                cluster: place.cluster.clone(),
                kind: place.kind.or(condition.kind),
                except: [&*condition.except, &place.except].concat(),
                ..condition.clone()
            }));
        }
        Ok(selectors)
    }
}
