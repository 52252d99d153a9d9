//! Turns each revision of a policy into a snapshot, redoing only what its changed files touch.

mod classes;
mod index;
mod interner;
mod lower;
mod rules;
mod spans;

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::text::Plain;
use picket_model::{Document, Name, Policy};

use crate::changes::Changes;
use crate::locate::{Atlas, Locator, Residents};
use crate::namespaces::Namespaces;
use crate::numbering::{Block, Numbering};
use crate::tables::Tables;
use crate::{Sides, Snapshot};
use classes::Classes;
use rules::Rules;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the policy has no cluster `{}`: export it, or name one of {}",
        Plain(name),
        declared.join(", ")
    )]
    UnknownCluster { name: Name, declared: Vec<Name> },

    #[error(
        "{}: the rules so far combine into more than {MAX_LINKS} pairs of selectors, the limit: \
         shorten their lists",
        Plain(origin)
    )]
    TooManyPairs { origin: Name },

    #[error(
        "selectors match distinct kinds of endpoint more than {MAX_MEMBERSHIPS} times, the limit: \
         use fewer different selectors that match nearly everything"
    )]
    TooManyMatches,
}

const MAX_LINKS: usize = 5_000_000;
const MAX_MEMBERSHIPS: usize = 50_000_000;

pub struct Compiler {
    sides: Sides,
    last: Option<Arc<Snapshot>>,
    /// What the tables of `last` were made from.
    work: Option<(Rules, Classes)>,
}

impl Compiler {
    pub fn new(sides: Sides) -> Self {
        Self {
            sides,
            last: None,
            work: None,
        }
    }

    /// Compiles the next revision. A refused one takes up no generation and no rule id.
    pub fn compile(&mut self, policy: &Policy) -> Result<Arc<Snapshot>, Error> {
        let layout = self.sides.resolve(policy)?;
        let generation = self.last.as_ref().map_or(1, |last| last.generation + 1);
        let last = self.last.clone();
        let last = (last.as_deref()).filter(|last| same_declarations(&last.policy, policy));

        let same_ranges = last.filter(|last| {
            last.policy.clusters() == policy.clusters() && last.policy.remaps().eq(policy.remaps())
        });
        let atlas = match same_ranges {
            Some(last) => last.locator.atlas.clone(),
            None => Arc::new(Atlas::new(policy, layout)),
        };
        let same_namespaces = last.filter(|l| l.policy.namespaces().eq(policy.namespaces()));
        let namespaces = match same_namespaces {
            Some(last) => last.namespaces.clone(),
            None => Arc::new(Namespaces::of(policy)),
        };
        let rule_ids = number_rules(self.last.as_deref(), policy);
        let same_rules = last.filter(|last| last.rule_ids.is_same(&rule_ids));

        let earlier = last.map(|last| Residents::clone(&last.locator.residents));
        let mut residents = earlier.unwrap_or_default();
        let update = residents.update(policy);
        let revision = Revision {
            policy,
            rule_ids: &rule_ids,
            namespaces: &namespaces,
        };
        if last.is_none() {
            self.work = None;
        }
        let arrived = same_rules.and(same_namespaces).map(|_| &update.arrived[..]);
        let tables = self.tabulate(revision, &mut residents, arrived)?;

        let changes = match same_ranges.and(same_namespaces).and(same_rules) {
            Some(last) => {
                let mut changes = last.changes.clone();
                for address in affected(policy, &atlas, &update.changed) {
                    changes.record(address, generation);
                }
                changes
            }
            None => Changes::of_everything(generation),
        };
        let residents = Arc::new(residents);
        let snapshot = Arc::new(Snapshot {
            policy: policy.clone(),
            generation,
            locator: Locator { atlas, residents },
            namespaces,
            rule_ids,
            tables,
            changes,
        });
        self.last = Some(snapshot.clone());
        Ok(snapshot)
    }

    /// Brings the tables and the endpoints' classes up to date. `arrived` has the new endpoints,
    /// if nothing else is new. An error discards the work, which is then half done.
    fn tabulate(
        &mut self,
        revision: Revision,
        residents: &mut Residents,
        arrived: Option<&[Block]>,
    ) -> Result<Tables, Error> {
        let (rules, mut classes, blocks) = match (self.work.take(), arrived) {
            (Some((rules, classes)), Some(arrived)) if !classes.is_cluttered() => {
                (rules, classes, arrived.to_vec())
            }
            (work, _) => {
                let mut rules = work.map(|(rules, _)| rules).unwrap_or_default();
                rules.update(revision)?;
                let classes = Classes::new(&rules, revision)?;
                (rules, classes, residents.blocks())
            }
        };
        classes.assign(&rules, revision, residents, &blocks)?;
        let tables = Tables::new(rules.stages(), rules.ranks(), classes.table());
        self.work = Some((rules, classes));
        Ok(tables)
    }
}

/// What the tables are made from.
#[derive(Clone, Copy)]
struct Revision<'a> {
    policy: &'a Policy,
    rule_ids: &'a Numbering,
    namespaces: &'a Namespaces,
}

fn number_rules(last: Option<&Snapshot>, policy: &Policy) -> Numbering {
    let count = |document: &Document| document.rules.len() + document.isolations.len();
    let unnumbered = Numbering::default();
    let earlier = last.map_or(&unnumbered, |last| &last.rule_ids);
    earlier.next(policy, policy.stages().len() as u32, count).0
}

/// Whether cluster ids and stages mean the same in both, without which nothing can be kept.
fn same_declarations(one: &Policy, other: &Policy) -> bool {
    let [names, other_names] = [one, other].map(|p| p.clusters().iter().map(|c| &c.name));
    one.stages() == other.stages() && names.eq(other_names)
}

/// The addresses on the wire whose meaning depends on the real addresses `moved`.
fn affected(policy: &Policy, atlas: &Atlas, moved: &[IpAddr]) -> HashSet<IpAddr> {
    let names = |real: &IpAddr| atlas.names_of(*real);
    let mut affected: HashSet<IpAddr> = moved.iter().flat_map(names).collect();
    let fronts = policy.services().filter(|service| {
        let mut backends = service.ports.iter().flat_map(|port| &port.backends);
        backends.any(|backend| affected.contains(&backend.ip()))
    });
    let fronts: Vec<IpAddr> = fronts.flat_map(|s| &s.addresses).flat_map(names).collect();
    affected.extend(fronts);
    affected
}
