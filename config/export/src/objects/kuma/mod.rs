//! Kuma's kinds.

mod dataplane;
pub mod labels;
pub mod permission;

pub use dataplane::Dataplane;
pub use permission::Permission;
