//! AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy.

mod policy;
mod read;

pub use policy::{Peer, Policy, Rule, Tier};
