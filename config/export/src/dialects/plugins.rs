//! Gives each cluster a pair of stages for each network plugin whose policies it has.
//!
//! Each pair has its own copy of Kubernetes' rules, so that each plugin judges as if it were alone.

use picket_model::Document;

use super::antrea::Antrea;
use super::calico::Calico;
use super::cilium::Cilium;
use super::dialect::Dialect;
use super::kubernetes::{self, Kubernetes};
use super::plugin::Plugin;
use super::stages::Stages;
use crate::notice::NoticeKind;
use crate::objects::Inventories;
use crate::world::World;

const PLUGINS: &[&dyn Plugin] = &[&Antrea, &Calico, &Cilium];

/// Refuses a policy whose tier does not exist. A watching export fails such a policy closed instead.
pub fn check_tiers(inventories: &Inventories) -> Result<(), String> {
    for (cluster, inventory) in inventories {
        let mut missing = PLUGINS.iter().flat_map(|it| it.missing_tiers(inventory));
        if let Some(missing) = missing.next() {
            let origin = missing.0.origin(cluster);
            return Err(format!(
                "{origin}: {missing}: add it to the cluster's objects"
            ));
        }
    }
    Ok(())
}

pub struct Plugins;

impl Dialect for Plugins {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        for plugin in PLUGINS {
            plugin.prepare(world, out);
        }
        for cluster in &world.clusters {
            let mut used = PLUGINS.to_vec();
            used.retain(|plugin| plugin.is_used(cluster));
            if used.is_empty() {
                used.push(&Kubernetes);
            }
            let has_several = used.len() > 1;
            if has_several {
                let names: Vec<_> = used.iter().map(|plugin| plugin.name()).collect();
                let message = format!(
                    "it has policies of several network plugins ({}), so each of them must allow a \
                     connection as if it were the only one",
                    names.join(", ")
                );
                NoticeKind::SeveralPlugins.report(out, &cluster.own_origin(), message);
            }
            kubernetes::report_ties(cluster, out);
            for plugin in used {
                for missing in plugin.missing_tiers(cluster.inventory) {
                    let message = format!("{missing}, so it denies all traffic of its subjects");
                    NoticeKind::InvalidObject.report(out, &cluster.origin(missing.0), message);
                }
                let stages = Stages::new(world, cluster, has_several.then(|| plugin.name()));
                kubernetes::drafts(&stages, out);
                let tiers = plugin.lower(&stages, out);
                stages.declare(tiers, out);
            }
        }
    }
}
