//! Kuma: TrafficPermission and MeshTrafficPermission, with a stage for each enforced mesh.
//!
//! Kuma attaches policies to inbounds, by rankings that selectors cannot express. So the export
//! works out which policies govern each inbound, and gives the pod a tag and a port name for each
//! of them. A policy's rules then name that tag and port, and clients by their Kuma tags.

mod attach;
mod proxy;
mod rules;

use std::collections::BTreeSet;

use picket_model::{Document, Name};

use super::dialect::Dialect;
use crate::notice::NoticeKind;
use crate::world::World;

pub struct Kuma;

impl Dialect for Kuma {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        let meshes = world
            .clusters
            .iter()
            .flat_map(|cluster| &cluster.config.kuma_meshes);
        for mesh in meshes.collect::<BTreeSet<&Name>>() {
            let proxies = proxy::of_mesh(world, mesh);
            let policies = attach::Policies::of_mesh(world, mesh);
            rules::lower(world, mesh, &proxies, &policies, out);
        }
        for cluster in &world.clusters {
            for permission in cluster.inventory.permissions.iter() {
                let mesh = permission.mesh();
                if !cluster
                    .config
                    .kuma_meshes
                    .iter()
                    .any(|enforced| enforced == mesh)
                {
                    let message = format!("`kuma_meshes` lacks `{mesh}`, so it is not enforced");
                    NoticeKind::NoEffect.report(out, &cluster.origin(&permission.key), message);
                }
            }
        }
    }
}
