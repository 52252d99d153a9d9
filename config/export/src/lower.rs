//! Runs every dialect over the clusters' objects.

use picket_model::Document;

use crate::config::Config;
use crate::dialects::{DIALECTS, over_limit, requests};
use crate::notice::{self, NoticeKind};
use crate::objects::Inventories;
use crate::world::{ClusterState, World};

/// The policy for `inventories`. It depends only on the arguments, and cannot fail: a problem in a
/// cluster's objects fails closed and is reported in a notice.
pub fn lower(config: &Config, inventories: &Inventories) -> Document {
    let mut out = Document::default();
    let world = World::build(config, inventories, &mut out);
    for dialect in DIALECTS {
        dialect.lower(&world, &mut out);
    }
    for cluster in &world.clusters {
        over_limit::close(cluster, &mut out);
        report(cluster, &mut out);
        report_unsupported(cluster, config.limits.notices, &mut out);
    }
    requests::apply_settings(config, &mut out);
    notice::sort_and_limit(&mut out.notices, config.limits.notices);
    // After the limit, so that no cluster's notices can crowd out the border's.
    if let Some(border) = &config.border_rules {
        border.add_to(&mut out);
    }
    out
}

/// Reports each policy of an unsupported kind. If there are more than `limit`, it reports the first
/// of each kind instead, so that one kind cannot hide another.
fn report_unsupported(cluster: &ClusterState<'_>, limit: usize, out: &mut Document) {
    let mut origins = Vec::from_iter(&cluster.inventory.unsupported);
    let mut message =
        "picket does not know this kind of policy, and the border does not enforce it".to_owned();
    if origins.len() > limit {
        origins.dedup_by(|a, b| a.split(' ').next() == b.split(' ').next());
        message += "; further objects of this kind are not listed";
    }
    for origin in origins {
        NoticeKind::UnsupportedKind.report(out, origin, &message);
    }
}

fn report(cluster: &ClusterState<'_>, out: &mut Document) {
    for (key, rejection) in &cluster.inventory.rejections {
        let effect = match rejection.keeps_valid_version {
            true => "its last valid version stays in force",
            false => "it grants nothing, and everything that it could deny is denied",
        };
        let message = format!("{}; {effect}", rejection.reason);
        NoticeKind::InvalidObject.report(out, &cluster.origin(key), message);
    }
    let stand_ins = cluster
        .inventory
        .pods
        .iter()
        .filter(|pod| pod.spec.stand_in);
    if let count @ 1.. = stand_ins.count() {
        let message = format!(
            "it has no running pods, so stand-in pods with made-up addresses were added ({count}); \
             `picket run` refuses this policy"
        );
        NoticeKind::StandIn.report(out, &cluster.own_origin(), message);
    }
}
