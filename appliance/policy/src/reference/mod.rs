//! The reference evaluator. It tries every rule in turn, straight from the policy, and records each
//! step. `picket explain` prints those steps, and tests compare the compiled tables with it.
//!
//! It has no limits, so it never reports [`crate::Cause::ServiceLimit`] or
//! [`crate::Cause::RequestLimit`].

mod requests;
mod route;
mod trace;

pub use route::{Route, route};
pub use trace::{Path, StageTrace, Step, TierTrace, Trace, selects, trace, trace_request};
