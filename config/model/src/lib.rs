//! The dialect-neutral policy and its TOML form. `docs/policy-format.md` defines what it means.
//!
//! A [`Document`] is plain data: what the exporter builds and what one file holds. A [`Policy`] is
//! a list of documents that passed validation together, and later code trusts it.

mod cidr;
mod document;
mod error;
mod inventory;
pub mod lenient;
mod map;
mod nats;
mod policy;
mod port;
mod rule;
mod ruleset;
mod selector;
pub mod store;
pub mod text;
mod validate;

pub use cidr::Cidr;
pub use document::{Document, Notice, Version};
pub use error::Error;
pub use inventory::{
    Alias, Cluster, Endpoint, Identity, Kind, Namespace, Remap, Service, ServicePort,
};
pub use map::{Labels, Map};
pub use nats::Nats;
pub use policy::{Part, Policy};
pub use port::{NamedPorts, Port, Ports, Protocol};
pub use rule::{Action, AllowOrDeny, End, Isolation, Rule, Stage};
pub use ruleset::Ruleset;
pub use selector::{Constraint, LabelSelector, Selector};
pub use validate::MAX_CLUSTERS;

/// A name or label. Most are short enough to need no allocation.
pub type Name = compact_str::CompactString;
