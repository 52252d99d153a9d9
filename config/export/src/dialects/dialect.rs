//! What a policy language provides to the export.

use picket_model::Document;

use crate::world::World;

pub trait Dialect {
    /// Writes its stages, rules and notices, and tags the endpoints that its rules name.
    fn lower(&self, world: &World<'_>, out: &mut Document);
}
