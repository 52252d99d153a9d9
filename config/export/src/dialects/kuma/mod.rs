//! Kuma: TrafficPermission and MeshTrafficPermission, with a stage for each enforced mesh.
//!
//! Kuma attaches permissions to inbounds by rankings that selectors cannot express. So the export
//! works out which permissions govern each port of a pod, and gives the pod a tag and a port name
//! for each of them. A permission's rules then name that tag and port, and name clients by tags too.

mod attach;
mod clients;
mod identity;
mod members;
mod policies;
mod proxy;
mod rules;
mod zones;

use std::collections::BTreeSet;

use picket_model::{Document, Name};

use self::policies::Policies;
use super::dialect::Dialect;
use crate::notice::NoticeKind;
use crate::world::World;

pub struct Kuma;

impl Dialect for Kuma {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        let meshes = world.clusters.iter().flat_map(|it| &it.config.kuma_meshes);
        for mesh in meshes.collect::<BTreeSet<&Name>>() {
            let members = members::of_mesh(world, mesh, out);
            let policies = Policies::of_mesh(world, mesh, out);
            rules::lower(world, mesh, &members, &policies, out);
        }
        zones::lower_standalone(world, out);
        for cluster in &world.clusters {
            for permission in cluster.inventory.permissions.iter() {
                let mesh = permission.mesh();
                if !cluster.config.kuma_meshes.iter().any(|it| it == mesh) {
                    let message = format!("`kuma_meshes` lacks `{mesh}`, so it is not enforced");
                    NoticeKind::NoEffect.report(out, &cluster.origin(&permission.key), message);
                }
            }
        }
    }
}
