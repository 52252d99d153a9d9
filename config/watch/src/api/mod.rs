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
pub use probe::{Late, ProbeTimeout};
pub use resource::{
    CALICO_PUBLIC, CALICO_STORED, group_path, is_always_served, is_only_for_plugin, is_optional,
    kind_sets, plugin, resource_name, watched_kinds,
};
pub use source::Source;
