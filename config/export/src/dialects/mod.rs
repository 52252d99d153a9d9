//! One folder for each policy language, which lowers its objects to stages and rules.
//! `docs/dialects` says what they mean.

mod dialect;
mod fail_closed;
pub mod over_limit;
mod plugin;
pub mod requests;
mod stages;
mod writer;

mod antrea;
mod calico;
mod cilium;
mod istio;
mod kubernetes;
mod kuma;
mod liqo;
mod smi;

mod plugins;

pub use dialect::Dialect;
pub use liqo::{check_peerings, companions};
pub use plugins::check_tiers;

/// Stages are written in this order, so it decides which of several denials is reported.
pub const DIALECTS: &[&dyn Dialect] = &[
    &liqo::Liqo,
    &plugins::Plugins,
    &smi::Smi,
    &kuma::Kuma,
    &istio::Istio,
];
