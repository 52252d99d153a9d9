//! Connection tracking: the flow table, each protocol's state machine, and the calls to policy.
//!
//! Start at `tracker/decide.rs`, which gives each packet its verdict.

mod admission;
mod blocks;
mod control;
mod flow;
mod fragments;
mod hash;
mod index;
mod lists;
mod phase;
mod policy_batch;
mod record;
mod role;
mod sctp;
mod sink;
mod streams;
mod table;
mod tcp;
mod tombstones;
mod tracker;
mod usage;

pub use fragments::{Fragments, MAX_FRAMES, Progress};
pub use hash::{Hash, Hasher};
pub use index::Slot;
pub use phase::Phase;
pub use policy_batch::PolicyBatch;
pub use record::{KeyBytes, Record};
pub use sink::Sink;
pub use streams::Streams;
pub use table::Table;
pub use tracker::{Context, Due, Tracker};
pub use usage::{Ends, FIRST_EPHEMERAL_PORT, FlowView, Uptake};
