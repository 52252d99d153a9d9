//! Decides whether policy allows a connection. `docs/policy-format.md` defines the decisions, and
//! `docs/lookup.md` describes the tables.
//!
//! A [`Compiler`] turns each revision of a policy into an immutable [`Snapshot`]. A snapshot
//! [locates](Snapshot::locate) both ends of a connection and [judges](Snapshot::judge) it, without
//! allocating. The [`reference`] evaluator reaches the same decision slowly, and records its steps.

mod address_spans;
mod blocks;
mod border;
mod border_index;
mod changes;
mod citation;
mod class;
mod compile;
mod condition;
mod connection;
mod decision;
mod decision_cache;
mod end_set;
mod error;
mod intervals;
mod judge;
mod judge_request;
mod key;
mod limits;
mod locate;
mod meters;
mod name_index;
mod namespaces;
mod numbering;
pub mod reference;
mod request;
mod requests;
mod services;
mod sides;
mod snapshot;
mod tables;
mod target;
#[cfg(feature = "testing")]
pub mod testing;

pub use blocks::{Block, BlockIndex, BlockQuery, BlockRequest, BlockSet, BlockTerms, MAX_BLOCKS};
pub use border::BorderMatches;
pub use citation::{Citation, CitationKind};
pub use compile::Compiler;
pub use connection::Connection;
pub use decision::{Cause, Decider, Decision, FinalAction, RuleId};
pub use decision_cache::DecisionCache;
pub use end_set::{EndNames, EndSet};
pub use error::Error;
pub use limits::Limits;
pub use locate::{AddressKind, Location};
pub use meters::{Meter, MeterId, MeterTable, MeteredRule, Meters};
pub use name_index::{NameIndex, Named};
pub use request::{HttpRequest, Request};
pub use requests::{MAX_REQUEST_STEPS, STEPS_PER_BYTE};
pub use services::{FlowHistory, MAX_BACKEND_STEPS, OpenDecision};
pub use sides::{ClusterId, ClusterSet, Side, Sides};
pub use snapshot::Snapshot;
pub use tables::StageRules;
pub use target::Target;
