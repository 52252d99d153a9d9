//! Kuma's kinds.

mod dataplane;
mod identity;
pub mod labels;
pub mod permission;

pub use dataplane::Dataplane;
pub use identity::{Mesh, MeshIdentity};
pub use permission::Permission;
