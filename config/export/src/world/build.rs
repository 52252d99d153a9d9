//! Runs the steps that resolve addresses, in order.

use picket_model::{Document, Namespace};

use super::claims::Claims;
use super::cluster::ClusterState;
use super::remaps::Remaps;
use super::{endpoints, remap_claims, services};
use crate::config::Config;
use crate::objects::Inventories;

/// All the clusters of one export.
pub struct World<'a> {
    pub config: &'a Config,
    /// In name order.
    pub clusters: Vec<ClusterState<'a>>,
}

impl<'a> World<'a> {
    /// Also writes the clusters, remaps, namespaces, endpoints and services of `out`.
    pub fn build(config: &'a Config, inventories: &'a Inventories, out: &mut Document) -> Self {
        let cluster = |(name, inventory)| ClusterState::new(config, inventories, name, inventory);
        let clusters = inventories.iter().map(cluster).collect();
        let mut world = Self { config, clusters };
        for cluster in &world.clusters {
            let namespaces = cluster.namespaces.iter();
            out.namespaces
                .extend(namespaces.map(|(name, labels)| Namespace {
                    cluster: cluster.name().clone(),
                    name: (*name).into(),
                    labels: labels.clone(),
                }));
        }
        let mut remaps = Remaps::read(&world.clusters);
        remaps.check_second_hand(config, &world.clusters, out);
        let mut claims = Claims::resolve(&world.clusters, &remaps, out);
        remap_claims::check(&mut remaps, &world.clusters, &mut claims, out);
        endpoints::place(&mut world.clusters, &claims, &remaps, out);
        remap_claims::write(&remaps, &world.clusters, &claims, out);
        services::resolve(&mut world.clusters);
        services::write(&world.clusters, &claims, out);
        world
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterState<'a>> {
        self.clusters.iter().find(|cluster| cluster.name() == name)
    }
}
