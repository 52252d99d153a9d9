//! The harness of the live tests: the real `picket` binary between two hosts, on four-queue veths.
//!
//! No test sleeps and then assumes that nothing happened. To show that traffic is blocked, a test
//! waits for its drop counter to rise. Everything that must happen may take up to [`picket_lab::WAIT_LIMIT`].

mod addresses;
mod binary;
mod border;
mod fixes;
mod nginx;
pub mod pair;
mod policy;
mod routed;
mod traffic;

pub use addresses::{EAST, EAST6, FAMILIES, WEST, WEST6, at};
pub use binary::picket;
pub use border::{Border, Testbed};
pub use fixes::commands_in;
pub use nginx::Nginx;
pub use picket_lab::is_silent;
pub use policy::{CLUSTERS, allowing, rule};
pub use routed::gateway_of;
pub use traffic::{Host, transfer};
