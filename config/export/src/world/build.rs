//! Runs the steps that resolve addresses, in order.

use std::net::IpAddr;
use std::sync::LazyLock;

use picket_model::{Document, Name};

use super::claims::Claims;
use super::cluster::ClusterState;
use super::remaps::Remaps;
use super::{endpoints, oversize, pod_ranges, remap_claims, services};
use crate::config::Config;
use crate::objects::{Inventories, Inventory};

/// All the clusters of one export.
pub struct World<'a> {
    pub config: &'a Config,
    pub inventories: &'a Inventories,
    /// In name order.
    pub clusters: Vec<ClusterState<'a>>,
    remaps: Remaps<'a>,
}

impl<'a> World<'a> {
    /// Resolves all addresses, and writes the clusters, remaps, namespaces, endpoints and services
    /// of `out`.
    pub fn build(config: &'a Config, inventories: &'a Inventories, out: &mut Document) -> Self {
        static EMPTY: LazyLock<Inventory> = LazyLock::new(Inventory::default);
        let cluster = |(name, inventory): (&'a Name, &'a Inventory)| {
            let oversize = oversize::cause(inventory, &config.limits);
            let inventory = if oversize.is_some() {
                &*EMPTY
            } else {
                inventory
            };
            ClusterState {
                oversize,
                ..ClusterState::new(config, inventories, name, inventory)
            }
        };
        let mut clusters: Vec<_> = inventories.iter().map(cluster).collect();
        for cluster in &mut clusters {
            cluster.write_namespaces(out);
        }
        let mut remaps = Remaps::read(&clusters);
        remaps.check_second_hand(config, &clusters, out);
        let mut claims = Claims::resolve(&clusters, &remaps, out);
        remap_claims::check(&mut remaps, &clusters, &mut claims, out);
        endpoints::write(&mut clusters, &claims, &remaps, out);
        remap_claims::write(&remaps, &mut clusters, &claims, out);
        remap_claims::find_remapped_nodes(&remaps, &mut clusters, out);
        pod_ranges::report_outside(&clusters, &claims, out);
        for (at, inventory) in inventories.values().enumerate() {
            if clusters[at].oversize.is_some() {
                oversize::locate_pods(at, inventory, &claims, &config.limits, out);
                oversize::locate_services(at, inventory, &claims, &config.limits, out);
            }
        }
        services::resolve(&mut clusters, &claims, out);
        services::write(&clusters, &claims, config.border_rules.as_ref(), out);
        Self {
            config,
            inventories,
            clusters,
            remaps,
        }
    }

    /// The address that `viewer` uses for the address `real` of `owner`.
    pub fn seen(
        &self,
        viewer: &ClusterState<'_>,
        owner: &ClusterState<'_>,
        real: IpAddr,
    ) -> IpAddr {
        self.remaps
            .seen(self.position(viewer), self.position(owner), real)
    }

    pub fn position(&self, cluster: &ClusterState<'_>) -> usize {
        self.clusters
            .partition_point(|it| it.name() < cluster.name())
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterState<'a>> {
        self.clusters.iter().find(|cluster| cluster.name() == name)
    }
}
