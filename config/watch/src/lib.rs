//! Follows live clusters and keeps a policy folder up to date.
//!
//! `api` sends GET requests to a cluster by any of the four access methods. `follow` lists and
//! watches one cluster through it. `exporter` turns all clusters' objects into a policy folder.
//! `relay` has the proxy and the agent, which run inside a cluster and serve two of the methods.
//!
//! A cluster can send anything, so every body, line, list and wait has a limit. Types that hold a
//! secret do not implement `Debug`, so that it cannot be logged by accident.

mod api;
mod bus;
mod clock;
mod exporter;
mod follow;
mod oidc;
mod relay;
mod renew;

pub use exporter::{Clusters, Exporter};
pub use relay::{Agent, Proxy};
pub use renew::Enrollment;
