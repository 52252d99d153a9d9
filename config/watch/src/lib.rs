//! Follows live clusters.
//!
//! Every way into a cluster ends in one small `api::Api`, which can only GET. One loop (`follow`)
//! lists and watches through it, and the `exporter` turns what all clusters report into a policy
//! folder. The `relay`s are the far ends of two of the ways, and run inside a cluster.
//!
//! A peer can send anything, so every body, line, list and wait has a limit. No secret is logged:
//! the types that hold one do not implement `Debug`.

mod api;
mod bus;
mod clock;
mod exporter;
mod follow;
mod oidc;
mod relay;
mod renew;

pub use exporter::Exporter;
pub use relay::{Agent, Proxy};
pub use renew::Enrollment;
