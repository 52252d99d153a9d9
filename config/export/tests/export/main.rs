//! Manifests in, verdicts out: each test exports small clusters and questions the result.

mod addresses;
mod admin;
mod antrea;
mod calico;
mod calico_selectors;
mod cilium;
mod draft;
mod examples;
mod foreign_backends;
mod istio;
mod kuma;
mod kuma_ids;
mod limits;
mod liqo;
mod liqo_remaps;
mod manifests;
mod network_policy;
mod nodes;
mod plugin_costs;
mod plugins;
mod services;
mod smi;
mod support;
mod two_clusters;
mod watching;
