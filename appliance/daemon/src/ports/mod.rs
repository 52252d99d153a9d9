//! Taking over the configured interfaces: find them, plan their memory, attach, and bind.

pub mod advice;
mod find;
mod open;
mod plan;
mod status;
mod topology;

pub use self::find::{Stack, equal_mtus, find_pair, read_stacking};
pub use self::open::{Claimed, attach, queues_changed};
pub use self::plan::{Demand, Plan, available_memory};
pub use self::status::describe_ports;
pub use self::topology::{Attempt, Topology, link_of};
