//! Parses Calico's policies, tiers and network sets, in its public group and as it stores them.

mod expression;
mod parser;
mod policy;
mod rule;
mod set;
mod tier;

pub use expression::{Expression, Label, Test};
pub use policy::Policy;
pub use rule::{Entity, PortMatch, Rule, Selection};
pub use set::NetworkSet;
pub use tier::Tier;
