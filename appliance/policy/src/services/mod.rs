//! Compiles Services, and judges connections to them. `docs/services.md` defines the decisions.
//!
//! A connection must be allowed to every backend that the cluster could pick. Backends that no rule
//! tells apart get the same decision, so the compiler keeps one representative of each kind, and a
//! packet is judged against the representatives only.

mod backends;
mod index;
mod judge;
mod listeners;
mod pool;
mod representatives;
mod signature;
mod views;
mod zones;

pub(crate) use backends::Inputs;
pub(crate) use index::ServiceIndex;
pub(crate) use judge::Route;
pub use judge::{FlowHistory, OpenDecision};
pub use representatives::MAX_BACKEND_STEPS;
pub(crate) use signature::{Signatures, ZoneCache};
pub(crate) use views::{PoolView, ServiceView};
