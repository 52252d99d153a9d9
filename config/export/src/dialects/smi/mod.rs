//! The Service Mesh Interface: TrafficTarget, and the 2019 drafts' `Policy` and roles.
//!
//! The grants of all these kinds go into one tier of the destination's cluster. Denials go into the
//! next tier, so an allow always beats a deny. A grant applies only to its own namespace, unless it
//! comes from a cluster-scoped binding.

mod identity;
mod mesh;
mod pairs;
mod roles;
mod target;

use compact_str::format_compact;
use picket_model::{Document, End};

use self::mesh::{DENIALS, GRANTS, Mesh};
use super::dialect::Dialect;
use super::writer::declare;
use crate::objects::PodQuery;
use crate::world::{ClusterState, World};

pub struct Smi;

impl Dialect for Smi {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        let has_rules = |cluster: &ClusterState<'_>| {
            let inventory = cluster.inventory;
            !(inventory.targets.is_empty()
                && inventory.pairs.is_empty()
                && inventory.bindings.is_empty())
        };
        if world.clusters.iter().any(has_rules) {
            identity::tag_pods(world, out);
        }
        for cluster in &world.clusters {
            let stage = &format_compact!("{}/smi", cluster.name());
            declare(
                out,
                stage,
                End::Destination,
                Some(cluster.name()),
                &[GRANTS, DENIALS],
            );
            let mesh = Mesh {
                world,
                cluster,
                stage,
            };
            target::lower(&mesh, out);
            pairs::lower(&mesh, out);
            roles::lower(&mesh, out);
            for namespace in &cluster.config.smi_namespaces {
                let origin = &format_compact!("SMI {}/{namespace}", cluster.name());
                let pods = cluster.subject(&PodQuery::default().within(namespace));
                mesh.writer(DENIALS, origin).isolate(out, pods);
            }
        }
    }
}
