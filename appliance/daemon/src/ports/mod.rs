//! Taking over the configured interfaces: find them, plan their memory, attach, and bind.

pub mod advice;
mod bypass;
mod find;
mod open;
mod plan;
mod status;
mod topology;

pub use self::bypass::{
    close_unclaimed, fails_open, lacks_ipv6_forwarding, passes_in_kernel, present, routed_bypass,
    why_closed, why_closed_at_start,
};
pub use self::find::{Stack, equal_mtus, find_pair, interfaces_of, read_stacking, with_members};
pub use self::open::{Claimed, attach, queues_changed};
pub use self::plan::{Demand, Plan, available_memory};
pub use self::status::describe_ports;
pub use self::topology::{Attempt, Topology, link_of};
