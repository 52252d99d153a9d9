//! The inputs of one compilation.

use picket_model::Policy;

use crate::namespaces::Namespaces;
use crate::numbering::Numbering;

#[derive(Clone, Copy)]
pub(super) struct Revision<'a> {
    pub policy: &'a Policy,
    pub rule_ids: &'a Numbering,
    pub namespaces: &'a Namespaces,
}
