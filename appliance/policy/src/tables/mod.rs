//! The compiled lookup tables. `docs/lookup.md` describes their structure and the reasons for it.
//!
//! The subject's class selects groups of rules. The peer's class selects grids within each group.
//! The addresses and port select a rule within each grid.

mod backends;
mod batch;
mod bit_table;
pub(crate) mod bits;
mod border;
#[cfg(feature = "testing")]
mod cost;
mod decide;
mod depends;
mod filter;
mod grid;
mod group;
mod hit;
mod ids;
mod only_tree;
mod open_cells;
pub(crate) mod ports;
mod tree;
mod visitor;
mod walk;

pub(crate) use batch::Batch;
pub(crate) use bit_table::{BitRow, BitTable};
pub use depends::StageRules;
pub(crate) use filter::Filter;
pub(crate) use grid::{GridBuilder, Sets};
pub(crate) use group::{Content, Group, Peer, PeerRows};
pub(crate) use hit::Hit;
pub(crate) use ids::{ConditionId, TierId};
pub(crate) use walk::{Class, Stage, Tables, TierGroup};
