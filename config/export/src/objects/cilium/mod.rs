//! Parses Cilium's policies and CIDR groups.

mod icmp;
mod peers;
mod policy;
mod ports;
mod requests;
mod selector;

pub use peers::{CidrGroup, Entity, Peer, Ranges, Services};
pub use policy::{Policy, Rule, Spec};
