//! Kuma: TrafficPermission and MeshTrafficPermission, with a stage for each enforced mesh.
//!
//! Kuma attaches policies to inbounds, by rankings that selectors cannot express. So the export
//! works out which policies govern each inbound, and gives the pod a tag and a port name for each
//! of them. A policy's rules then name that tag and port, and clients by their Kuma tags.

mod attach;
mod dataplane;
mod permission;
mod proxy;
mod rules;

use std::collections::BTreeSet;

use picket_model::{Document, Name};

pub use dataplane::Dataplane;
pub use permission::Permission;

use crate::NoticeKind;
use crate::world::World;

/// Ends the annotation that gives a Service port's protocol, after the port's number.
pub const PROTOCOL_ANNOTATION: &str = ".service.kuma.io/protocol";

const MESH: &str = "kuma.io/mesh";
const DEFAULT_MESH: &str = "default";
const ZONE: &str = "kuma.io/zone";
const SERVICE: &str = "kuma.io/service";
const NAMESPACE: &str = "k8s.kuma.io/namespace";
const DISPLAY_NAME: &str = "kuma.io/display-name";
const ORIGIN: &str = "kuma.io/origin";
const PROXY_TYPE: &str = "kuma.io/proxy-type";
const ANY: &str = "*";

pub fn lower(world: &World<'_>, out: &mut Document) {
    let meshes = world.sites.iter().flat_map(|site| &site.config.kuma_meshes);
    for mesh in meshes.collect::<BTreeSet<&Name>>() {
        let proxies = proxy::of_mesh(world, mesh);
        let policies = attach::Policies::of_mesh(world, mesh);
        rules::lower(world, mesh, &proxies, &policies, out);
    }
    for site in &world.sites {
        for permission in site.inventory.permissions.iter() {
            let mesh = permission.mesh();
            if !site
                .config
                .kuma_meshes
                .iter()
                .any(|enforced| enforced == mesh)
            {
                let message = format!("`kuma_meshes` lacks `{mesh}`, so it is not enforced");
                NoticeKind::NoEffect.report(out, &site.origin(&permission.key), message);
            }
        }
    }
}
