//! Lowers Kubernetes objects to the neutral policy.
//!
//! Objects are parsed into small checked values ([`Object`]) and kept in an [`Inventory`] for each
//! cluster. [`lower`] is a pure function of those and the [`Config`], so the order in which objects
//! arrived does not affect the result. [`export`] reads and lowers manifest files in one call.

// Each module uses only those listed before it.
mod config;

mod notice;

mod objects;

mod manifest;
mod stand_in;

mod world;

mod dialects;

mod lower;

use picket_model::{Document, Error, Name};

pub use config::{ClusterConfig, Config, Limits, Mode, Peering, Reflection, access};
pub use dialects::{check_peerings, check_tiers, companions};
pub use lower::lower;
pub use manifest::{Source, manifest_files, read_cluster};
pub use notice::NoticeKind;
pub use objects::{Invalid, Inventories, Inventory, Key, Kind, Object, Scope, UnsupportedKind};
pub use stand_in::add as add_stand_ins;
pub use world::own_pod_ranges;

/// Reads each cluster's manifests, and gives stand-in pods to a cluster that has no running ones.
/// A cluster may have several sources. The first invalid object is an error.
pub fn read(config: &Config, sources: &[(Name, Source<'_>)]) -> Result<Inventories, Error> {
    let mut inventories = manifest::read(config, sources)?;
    add_stand_ins(config, &mut inventories);
    Ok(inventories)
}

/// [`read`], [`check_peerings`], [`check_tiers`], then [`lower`].
pub fn export(config: &Config, sources: &[(Name, Source<'_>)]) -> Result<Document, Error> {
    let inventories = read(config, sources)?;
    check_peerings(config, &inventories)
        .map_err(|why| Error::invalid("clusters.toml".as_ref(), why))?;
    check_tiers(&inventories).map_err(|why| Error::invalid("the manifests".as_ref(), why))?;
    Ok(lower(config, &inventories))
}
