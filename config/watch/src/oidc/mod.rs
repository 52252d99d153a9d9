//! One-minute tokens. The exporter issues them, and publishes its keys by OpenID Connect Discovery
//! 1.0 so that `picket proxy` can verify them.

mod issuer;
pub mod token;

pub use issuer::{DISCOVERY_PATH, Issuer};
