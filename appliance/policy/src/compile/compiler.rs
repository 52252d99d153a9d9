//! Compiles each revision of a policy into a snapshot, and reuses the work for unchanged files.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::{Document, Policy};

use super::classes::Classes;
use super::revision::Revision;
use super::rules::Rules;
use crate::changes::Changes;
use crate::locate::{EndpointIndex, Locator, RangeIndex};
use crate::namespaces::Namespaces;
use crate::numbering::{Block, Numbering};
use crate::tables::Tables;
use crate::{Error, Sides, Snapshot};

pub struct Compiler {
    sides: Sides,
    last: Option<Arc<Snapshot>>,
    /// The intermediate results behind the tables of `last`.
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

    /// Compiles the next revision. On error, no generation or rule id is used up.
    pub fn compile(&mut self, policy: &Policy) -> Result<Arc<Snapshot>, Error> {
        let layout = self.sides.resolve(policy)?;
        let generation = self.last.as_ref().map_or(1, |last| last.generation + 1);
        let last = self.last.clone();
        let last = (last.as_deref()).filter(|last| same_declarations(&last.policy, policy));

        let same_ranges = last.filter(|last| {
            last.policy.clusters() == policy.clusters() && last.policy.remaps().eq(policy.remaps())
        });
        let ranges = match same_ranges {
            Some(last) => last.locator.ranges.clone(),
            None => Arc::new(RangeIndex::new(policy, layout)),
        };
        let same_namespaces = last.filter(|l| l.policy.namespaces().eq(policy.namespaces()));
        let namespaces = match same_namespaces {
            Some(last) => last.namespaces.clone(),
            None => Arc::new(Namespaces::of(policy)),
        };
        let rule_ids = number_rules(self.last.as_deref(), policy);
        let same_rules = last.filter(|last| last.rule_ids.is_same(&rule_ids));

        let earlier = last.map(|last| EndpointIndex::clone(&last.locator.endpoints));
        let mut endpoints = earlier.unwrap_or_default();
        let update = endpoints.update(policy);
        let revision = Revision {
            policy,
            rule_ids: &rule_ids,
            namespaces: &namespaces,
        };
        if last.is_none() {
            self.work = None;
        }
        let added = same_rules.and(same_namespaces).map(|_| &update.added[..]);
        let tables = self.build_tables(revision, &mut endpoints, added)?;

        let changes = match same_ranges.and(same_namespaces).and(same_rules) {
            Some(last) => {
                let mut changes = last.changes.clone();
                for address in affected(policy, &ranges, &update.changed) {
                    changes.record(address, generation);
                }
                changes
            }
            None => Changes::of_everything(generation),
        };
        let endpoints = Arc::new(endpoints);
        let snapshot = Arc::new(Snapshot {
            policy: policy.clone(),
            generation,
            locator: Locator { ranges, endpoints },
            namespaces,
            rule_ids,
            tables,
            changes,
        });
        self.last = Some(snapshot.clone());
        Ok(snapshot)
    }

    /// Updates the tables and the endpoints' classes. `added` holds the new endpoints if nothing
    /// else changed. An error discards the intermediate results, which are then incomplete.
    fn build_tables(
        &mut self,
        revision: Revision,
        endpoints: &mut EndpointIndex,
        added: Option<&[Block]>,
    ) -> Result<Tables, Error> {
        let (rules, mut classes, blocks) = match (self.work.take(), added) {
            (Some((rules, classes)), Some(added)) if !classes.has_too_many_unused() => {
                (rules, classes, added.to_vec())
            }
            (work, _) => {
                let mut rules = work.map(|(rules, _)| rules).unwrap_or_default();
                rules.update(revision)?;
                let classes = Classes::new(&rules, revision)?;
                (rules, classes, endpoints.blocks())
            }
        };
        classes.assign(&rules, revision, endpoints, &blocks)?;
        let tables = Tables::new(rules.stages(), rules.ranks(), classes.table());
        self.work = Some((rules, classes));
        Ok(tables)
    }
}

fn number_rules(last: Option<&Snapshot>, policy: &Policy) -> Numbering {
    let count = |document: &Document| document.rules.len() + document.isolations.len();
    let unnumbered = Numbering::default();
    let earlier = last.map_or(&unnumbered, |last| &last.rule_ids);
    earlier.next(policy, policy.stages().len() as u32, count).0
}

/// Whether cluster ids and stages are the same in both. If not, nothing can be reused.
fn same_declarations(one: &Policy, other: &Policy) -> bool {
    let [names, other_names] = [one, other].map(|p| p.clusters().iter().map(|c| &c.name));
    one.stages() == other.stages() && names.eq(other_names)
}

/// The addresses on the wire whose decisions may depend on the real addresses `changed`.
fn affected(policy: &Policy, ranges: &RangeIndex, changed: &[IpAddr]) -> HashSet<IpAddr> {
    let names = |real: &IpAddr| ranges.wire_addresses(*real);
    let mut affected: HashSet<IpAddr> = changed.iter().flat_map(names).collect();
    let service_addresses = policy.services().filter(|service| {
        let mut backends = service.ports.iter().flat_map(|port| &port.backends);
        backends.any(|backend| affected.contains(&backend.ip()))
    });
    let service_addresses: Vec<IpAddr> = service_addresses
        .flat_map(|s| &s.addresses)
        .flat_map(names)
        .collect();
    affected.extend(service_addresses);
    affected
}
