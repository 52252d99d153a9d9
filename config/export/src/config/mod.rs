//! `clusters.toml`: the operator's settings for each cluster and peering. They are trusted, unlike
//! anything that a cluster reports.

pub mod access;
mod cluster;
mod file;
mod limits;
mod namespace;

pub use cluster::{ClusterConfig, Reflection};
pub use file::{Config, Mode, Peering};
pub use limits::Limits;
pub(crate) use namespace::check_namespace;
