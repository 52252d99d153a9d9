//! Writes the Services of each cluster, and the host ports of its pods, as the model's services.

mod addresses;
mod backends;
mod host_ports;
mod ranges;
mod selection;
mod write;

pub use backends::resolve;
pub use write::write;
