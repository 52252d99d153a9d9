//! Answers questions about a policy without traffic. `docs/questions.md` describes the answers.
//!
//! Every report serializes to its JSON form and displays as its terminal form, in which names
//! from clusters stay text.

pub mod check;
pub mod diff;
pub mod expectations;
pub mod explain;
mod family;
mod limit;
pub mod matrix;
mod names;
mod paths;
mod ports;
pub mod replay;
mod space;
mod steps;
mod walk;

use std::sync::Arc;

use picket_model::Policy;
use picket_policy::{Compiler, Sides, Snapshot};

pub use family::Family;
pub use limit::TooLarge;
use names::{list, path_name, workload_name};
pub use ports::PortSet;
pub use space::Span;

/// Whether some pods of `policy` were made up from their workloads' templates.
pub fn has_stand_ins(policy: &Policy) -> bool {
    policy.endpoints().any(|endpoint| endpoint.stand_in)
}

fn compile(policy: &Policy, sides: Sides) -> Arc<Snapshot> {
    let compiled = Compiler::new(sides).compile(policy);
    compiled.expect("the sides name no cluster but the policy's own")
}

/// Whether traffic between these locations may meet the border. An outside address, which has no
/// location, may appear on any side.
fn crosses_border<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || one != other
}
