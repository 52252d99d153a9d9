//! What a policy language provides to the export.

use picket_model::{Document, Name};

use crate::world::{ClusterState, World};

pub trait Dialect {
    /// The tiers that it uses in the ingress and egress stages of `cluster`, which all dialects share.
    /// A dialect that declares stages of its own needs none.
    fn tiers(&self, _cluster: &ClusterState<'_>) -> Vec<Tier> {
        Vec::new()
    }

    /// Writes its stages, rules and notices, and tags the endpoints that its rules name.
    fn lower(&self, world: &World<'_>, out: &mut Document);
}

/// A tier of a cluster's ingress and egress stages. Dialects share a tier by giving the same name
/// and priority.
#[derive(Clone, Debug, PartialEq)]
pub struct Tier {
    pub name: Name,
    /// Lower is tried first. Equal priorities go by name.
    pub priority: f64,
}
