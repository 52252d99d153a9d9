//! Taking over the configured interfaces: find them, plan their memory, attach, and bind.

pub mod advice;
mod find;
mod open;
mod plan;

pub use self::find::{check_kind, equal_mtus, find, find_named};
pub use self::open::{attach, claim, queues_changed};
pub use self::plan::{Demand, Plan, available_memory};
