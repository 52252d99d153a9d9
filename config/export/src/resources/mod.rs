//! The core kinds, which say what is where. Fields that the export does not use are passed over.

mod node;
mod pod;
mod service;

pub use node::Node;
pub use pod::{Pod, Workload};
pub use service::{Claim, Service, Slice};

/// All that matters of a namespace is in its metadata.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace;
