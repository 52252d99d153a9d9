//! One-minute tokens: the box issues them, and the proxy checks them against the keys that the box
//! publishes by OpenID Connect Discovery 1.0.

mod issuer;
mod token;
mod verifier;

pub use issuer::Issuer;
pub use token::unverified_claims;
pub use verifier::Verifier;

const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
