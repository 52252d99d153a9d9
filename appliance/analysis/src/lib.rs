//! Answers questions about a policy without traffic. `docs/questions.md` describes the answers.
//!
//! Each report implements `Serialize` for its JSON form and `Display` for its terminal form.
//! `Display` escapes control characters in names that come from a cluster.

mod border;
pub mod check;
mod classes;
pub mod diff;
pub mod expectations;
pub mod explain;
mod family;
mod frontends;
mod limit;
pub mod matrix;
mod names;
mod paths;
mod ports;
pub mod replay;
mod request_rules;
mod stage;
mod stand_ins;
mod step_function;

pub use classes::Span;
pub use family::Family;
pub use limit::TooLarge;
pub use ports::PortSet;
pub use request_rules::{RequestRule, RequestRules, StageRequests};
pub use stand_ins::has_stand_ins;
