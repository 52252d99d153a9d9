//! A client for the Kubernetes API, over HTTPS or NATS.

mod connector;
mod exec;
mod https;
pub mod kubeconfig;
mod login;
mod probe;
mod resource;
mod source;

pub use connector::{Api, Connector};
pub use https::Https;
pub use kubeconfig::Permissions;
pub use login::Login;
pub use probe::ProbeTimeout;
pub use resource::{group_path, is_always_served, is_optional, resource_name, watched_kinds};
pub use source::Source;
