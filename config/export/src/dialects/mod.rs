//! One folder for each policy language, which lowers its objects to stages and rules.
//! `docs/dialects` says what they mean.

mod dialect;
pub mod direction;
pub mod over_limit;
mod writer;

mod kubernetes;
mod kuma;
mod liqo;
mod smi;

pub use dialect::Dialect;
pub use liqo::{check_peerings, companions};

/// Stages are written in this order, so it decides which of several denials is reported.
pub const DIALECTS: &[&dyn Dialect] =
    &[&liqo::Liqo, &kubernetes::Kubernetes, &smi::Smi, &kuma::Kuma];
