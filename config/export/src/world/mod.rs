//! Works out, once for all dialects, which pod, node or Service has each address.
//!
//! Every pod and node that keeps an address becomes exactly one endpoint of the document. A pod
//! that Liqo offloaded is listed by two clusters and is still one endpoint, in the provider.

mod additions;
pub mod budget;
mod build;
mod claims;
mod cluster;
mod endpoints;
mod label_index;
mod labelled_index;
pub mod liqo;
mod nodes;
mod oversize;
mod pod_ranges;
mod ranges;
mod remap_claims;
mod remaps;
mod select;
mod served;
mod services;

pub use additions::Additions;
pub use build::World;
pub use cluster::{
    CLUSTER_LABEL, ClusterState, ListedPod, NAMESPACE_LABEL, OVER_LIMIT_TAG, PodRole,
    SERVICE_ACCOUNT_LABEL,
};
pub use label_index::LabelIndex;
pub use labelled_index::LabelledIndex;
pub use pod_ranges::own_pod_ranges;
pub use ranges::Ranges;
pub use served::Served;
