//! The programs that run inside a cluster and query its API server for the exporter.

mod agent;
mod allowlist;
mod proxy;
mod upstream;
mod verifier;

pub use agent::Agent;
pub use proxy::Proxy;
