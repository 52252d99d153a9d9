//! Runs every dialect over the clusters' objects.

use compact_str::format_compact;
use picket_model::Document;

use crate::dialects::{admin, direction, draft, kuma, liqo, network_policy, smi};
use crate::world::{Site, World};
use crate::{Config, Inventories, NoticeKind};

/// The policy that `inventories` amount to. It depends on nothing else, and cannot fail: whatever
/// is wrong with a cluster's objects is closed off and reported in a notice.
pub fn lower(config: &Config, inventories: &Inventories) -> Document {
    let mut out = Document::default();
    let world = World::build(config, inventories, &mut out);
    liqo::lower(&world, &mut out);
    for site in &world.sites {
        direction::declare(site, &mut out);
        draft::lower(site, &mut out);
        admin::lower(site, &mut out);
        network_policy::lower(site, &mut out);
        report(site, &mut out);
    }
    smi::lower(&world, &mut out);
    kuma::lower(&world, &mut out);
    out.notices.sort();
    out.notices.dedup();
    out
}

fn report(site: &Site<'_>, out: &mut Document) {
    for (key, rejection) in &site.inventory.faults {
        let effect = match rejection.keeps_valid_version {
            true => "its last valid version stays in force",
            false => "it grants nothing, and what it could deny is denied",
        };
        let message = format!("{}; {effect}", rejection.reason);
        NoticeKind::InvalidObject.report(out, &site.origin(key), message);
    }
    for origin in &site.inventory.unsupported {
        let message =
            "picket does not know this kind of policy, and the border does not enforce it";
        NoticeKind::UnsupportedKind.report(out, origin, message);
    }
    let stand_ins = site.inventory.pods.iter().filter(|pod| pod.spec.stand_in);
    if let count @ 1.. = stand_ins.count() {
        let message = format!(
            "it has no running pods, so stand-in pods with made-up addresses were added ({count}); \
             `picket run` refuses this policy"
        );
        NoticeKind::StandIn.report(out, &format_compact!("cluster {}", site.name()), message);
    }
}
