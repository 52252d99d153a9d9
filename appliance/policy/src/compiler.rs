//! Turns each revision of a policy into a snapshot, redoing only what its changed files touch.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::text::Plain;
use picket_model::{Document, Name, Policy};

use crate::changes::Changes;
use crate::locate::{Atlas, Locator, Residents};
use crate::namespaces::Namespaces;
use crate::numbering::Numbering;
use crate::{Sides, Snapshot};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the policy has no cluster `{}`: export it, or name one of {}",
        Plain(name),
        declared.join(", ")
    )]
    UnknownCluster { name: Name, declared: Vec<Name> },
}

pub struct Compiler {
    sides: Sides,
    last: Option<Arc<Snapshot>>,
}

impl Compiler {
    pub fn new(sides: Sides) -> Self {
        Self { sides, last: None }
    }

    /// Compiles the next revision. After an error the compiler is as it was.
    pub fn compile(&mut self, policy: &Policy) -> Result<Arc<Snapshot>, Error> {
        let layout = self.sides.resolve(policy)?;
        let generation = self.last.as_ref().map_or(1, |last| last.generation + 1);
        let last = self.last.take();
        let last = last.filter(|last| same_declarations(&last.policy, policy));
        let last = last.as_deref();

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
        let count = |document: &Document| document.rules.len() + document.isolations.len();
        let unnumbered = Numbering::default();
        let earlier_ids = last.map_or(&unnumbered, |last| &last.rule_ids);
        let (rule_ids, _) = earlier_ids.next(policy, policy.stages().len() as u32, count);

        let mut residents =
            last.map_or_else(Residents::default, |l| (*l.locator.residents).clone());
        let moved = residents.update(policy);

        let changes = match same_ranges.and(same_namespaces) {
            Some(last) if last.rule_ids.is_same(&rule_ids) => {
                let mut changes = last.changes.clone();
                for address in affected(policy, &atlas, &moved) {
                    changes.record(address, generation);
                }
                changes
            }
            _ => Changes::of_everything(generation),
        };
        let snapshot = Arc::new(Snapshot {
            policy: policy.clone(),
            generation,
            locator: Locator {
                atlas,
                residents: Arc::new(residents),
            },
            namespaces,
            rule_ids,
            changes,
        });
        self.last = Some(snapshot.clone());
        Ok(snapshot)
    }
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
