//! Parses Kubernetes objects into small checked values, and stores them for each cluster.
//!
//! Nothing here knows of another object or another cluster. To read a new kind, list it in
//! [`kinds`], and give it a parser and a table in [`tables`].

// What all kinds share.
pub mod annotations;
mod direction;
pub mod field;
mod key;
pub mod kinds;
pub mod labels;
mod meta;
mod pod_query;
mod re2;
pub mod schema;
mod unsupported;

// The parsers.
pub mod admin;
pub mod antrea;
pub mod calico;
pub mod cilium;
pub mod draft;
pub mod istio;
pub mod kuma;
pub mod liqo;
pub mod network_policy;
mod node;
mod pod;
mod service;
mod slice;
pub mod smi;

// Storage.
mod deleted_pods;
mod inventory;
mod object;
mod owners;
mod tables;

pub use direction::Direction;
pub use inventory::{Inventories, Inventory};
pub use key::Key;
pub use kinds::{Kind, Scope};
pub(crate) use meta::{Entry, Meta, Owner};
pub use node::{CiliumNode, Node};
pub use object::{Invalid, Object};
pub use pod::{HostPort, Pod};
pub use pod_query::PodQuery;
pub use service::{Claim, Service};
pub use slice::{Readiness, Slice, SliceEndpoint};
pub(crate) use tables::Table;
pub use unsupported::UnsupportedKind;
