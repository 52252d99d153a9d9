//! The inputs of one compilation.

use picket_model::{Overrun, Policy};

use crate::Limits;
use crate::namespaces::Namespaces;
use crate::numbering::Numbering;

#[derive(Clone, Copy)]
pub(super) struct Revision<'a> {
    pub policy: &'a Policy,
    pub rule_ids: &'a Numbering,
    pub namespaces: &'a Namespaces,
    pub limits: &'a Limits,
    /// What `policy` already holds or closes.
    pub overruns: &'a [Overrun],
}
