//! A policy's rules without its inventory. A rollback combines old rules with current pods.

use std::sync::Arc;

use crate::digest::digest;
use crate::{Document, Error, Isolation, Part, Policy, Rule};

/// The stages, rules and isolations of a policy. It shares the parts of an export instead of
/// copying them.
#[derive(Clone, Debug)]
pub struct Ruleset(pub(crate) Policy);

impl Ruleset {
    pub fn of(policy: &Policy) -> Self {
        let keep = |document: &Document| Document {
            rules: document.rules.clone(),
            isolations: document.isolations.clone(),
            ..Document::default()
        };
        let with_rules = policy.parts().iter().filter(|part| has_rules(part));
        let parts = with_rules.map(|part| match has_inventory(part) {
            true => Part::derived(keep(&part.document)),
            false => part.clone(),
        });
        let parts = [declarations(policy, policy)].into_iter().chain(parts);
        let rules = Policy::assemble(parts.collect(), policy.revision().into(), |_| true);
        Self(rules.expect("the declarations are those of a valid policy"))
    }

    /// The rules as a policy that has no pods.
    pub fn as_policy(&self) -> &Policy {
        &self.0
    }

    /// Combines these rules with the clusters, pods and Services of `inventory`. Fails if a rule
    /// names a cluster that `inventory` lacks.
    pub fn with_inventory(&self, inventory: &Policy) -> Result<Policy, Error> {
        let keep = |document: &Document| Document {
            remaps: document.remaps.clone(),
            namespaces: document.namespaces.clone(),
            endpoints: document.endpoints.clone(),
            services: document.services.clone(),
            ..Document::default()
        };
        let mut parts = vec![declarations(inventory, &self.0)];
        for (at, part) in inventory.parts().iter().enumerate() {
            match at == 0 || has_rules(part) {
                true => parts.push(Part::derived(keep(&part.document))),
                false => parts.push(part.clone()),
            }
        }
        parts.extend_from_slice(&self.0.parts()[1..]);
        let revisions = format!("{}\n{}", self.0.revision(), inventory.revision());
        Policy::assemble(parts, digest(&revisions), |part| !has_rules(part))
    }

    /// Whether both have the same rules in the same order, ignoring names and origins.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        fn rule(r: &Rule) -> impl PartialEq + '_ {
            let terms = (&r.requests, r.encrypted_http, &r.border);
            (&r.stage, &r.tier, r.action, &r.from, &r.to, &r.ports, terms)
        }
        fn isolation(i: &Isolation) -> impl PartialEq + '_ {
            (&i.stage, &i.tier, &i.subjects)
        }
        let (one, other) = (&self.0, &other.0);
        let [parts, other_parts] = [one, other].map(|p| p.parts()[1..].iter().map(Arc::as_ptr));
        let are_equal = || {
            one.rules().map(rule).eq(other.rules().map(rule))
                && (one.isolations().map(isolation)).eq(other.isolations().map(isolation))
        };
        one.stages() == other.stages() && (parts.eq(other_parts) || are_equal())
    }
}

fn has_rules(part: &Part) -> bool {
    !part.document.rules.is_empty() || !part.document.isolations.is_empty()
}

fn has_inventory(part: &Part) -> bool {
    let document = &part.document;
    !(document.clusters.is_empty()
        && document.remaps.is_empty()
        && document.namespaces.is_empty()
        && document.endpoints.is_empty()
        && document.services.is_empty())
}

fn declarations(clusters: &Policy, stages: &Policy) -> Arc<Part> {
    Part::derived(Document {
        clusters: clusters.clusters().to_vec(),
        stages: stages.stages().to_vec(),
        ..Document::default()
    })
}
