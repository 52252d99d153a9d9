//! The record of what crossed the border or was refused, and the rules that it suggests.
//! `docs/traffic.md` describes it.
//!
//! Each worker's [`Counter`] sums connections by address. The [`Recorder`] names those sums by
//! workload, and has a child process store them with the recent events. Each step has a fixed size,
//! gives every cluster a share of it, and counts what it has no room for. [`Traffic`] is what a
//! client gets back, and [`suggest`] makes rules of it.

mod count;
mod record;
mod report;
mod row;
mod shares;
mod store;
pub mod suggest;
#[cfg(test)]
mod testing;

pub use count::Counter;
pub use record::{EventGaps, Health, Recorder, Saver, Settings};
pub use report::{Coverage, Item, RowFilter, Traffic};
pub use row::{Context, Missed, Outcome, Party, PartyKind, Row, RowKey, Sums};
pub use store::{Limits, serve};
