//! The policies and settings that the fuzz targets share.

use std::sync::{Arc, LazyLock};

use picket_engine::settings::DenyAction;
use picket_policy::Snapshot;

use crate::frames::Encap;
use crate::rig::{Plan, Rig, Variant};

/// Limits that a few packets reach.
static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    Plan::default().settings(|settings| {
        settings.flows.max.0 = 6;
        settings.fragments.max_buffers.0 = 12;
        settings.enforcement.deny = DenyAction::Reject;
    })
});

/// The usual policy; with `db` replaced; with nothing allowed; and allowing again.
pub static REVISIONS: LazyLock<Vec<Arc<Snapshot>>> = LazyLock::new(|| {
    let variant = Variant {
        workers: 1,
        is_v6: false,
        encap: Encap::Plain,
    };
    let mut rig = Rig::new(&PLAN, variant);
    let mut revisions = vec![rig.snapshot().clone()];
    for (old, new) in [
        ("\nname = \"db\"", "\nuid = \"2\"\nname = \"db\""),
        ("\"allow\"", "\"deny\""),
        ("\"deny\"", "\"allow\""),
    ] {
        rig.edit(old, new);
        revisions.push(rig.snapshot().clone());
    }
    revisions
});
pub const DENYING: usize = 2;

pub fn rig(variant: Variant) -> Rig {
    Rig::on(REVISIONS[0].clone(), &PLAN, variant)
}
