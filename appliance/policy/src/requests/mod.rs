//! The compiled conditions on requests. `docs/lookup.md` describes how they are found and matched.
//!
//! Every rule that has such conditions is a row of a bit table, where a lookup can pass over a
//! matching row and go on to the next. The [`RequestIndex`] has each rule's compiled conditions.

mod automaton;
mod budget;
mod conditions;
mod index;

pub(crate) use budget::Budget;
pub use budget::{MAX_REQUEST_STEPS, STEPS_PER_BYTE};
pub(crate) use conditions::{Conditions, Reading};
pub(crate) use index::{PatternsTooLarge, RequestIndex};
