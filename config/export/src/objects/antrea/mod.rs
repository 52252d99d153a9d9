//! Parses Antrea's policies, groups and tiers.

mod peer;
mod policy;
mod rule;
mod tier;

pub use peer::{Group, Peer};
pub use policy::Policy;
pub use rule::Rule;
pub use tier::Tier;
