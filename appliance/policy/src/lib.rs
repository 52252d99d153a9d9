//! Judges connections. `docs/policy-format.md` defines the verdicts and `docs/lookup.md` the tables.
//!
//! A [`Compiler`] turns each revision of a policy into an immutable [`Snapshot`]. A snapshot
//! [locates](Snapshot::locate) both ends of a connection and [judges](Snapshot::judge) it, without
//! allocating. The [`reference`] evaluator reaches the same decision slowly, and shows its steps.

mod changes;
mod citation;
mod compile;
mod condition;
mod decision;
mod intervals;
mod judge;
mod key;
mod locate;
mod namespaces;
mod numbering;
pub mod reference;
mod sides;
mod snapshot;
mod tables;
#[cfg(feature = "testing")]
pub mod testing;

pub use citation::{Citation, CitationKind};
pub use compile::{Compiler, Error};
pub use decision::{Cause, Decider, Decision, FinalAction, RuleId};
pub use judge::Connection;
pub use locate::{AddressKind, Location};
pub use sides::{ClusterId, Side, Sides};
pub use snapshot::Snapshot;
