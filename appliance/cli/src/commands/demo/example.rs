//! The manifests of `config/examples/demo`, built into the binary.

use std::path::Path;

use anyhow::Result;
use picket_export::{Config, Source};
use picket_model::Document;

macro_rules! embedded {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../../../config/examples/demo/", $name)),
        )
    };
}

pub const CLUSTERS: [&str; 2] = ["east", "west"];

/// Exports the clusters as they are at first, or after east has added its quarantine.
pub fn export(quarantined: bool) -> Result<Document> {
    let (name, text) = embedded!("clusters.toml");
    let config = Config::parse(Path::new(name), text)?;
    let [east, west] = CLUSTERS;
    let mut manifests = vec![
        (east, embedded!("east.yaml")),
        (west, embedded!("west.yaml")),
    ];
    if quarantined {
        manifests.push((east, embedded!("quarantine.yaml")));
    }
    let sources: Vec<_> = manifests
        .into_iter()
        .map(|(cluster, (name, text))| (cluster.into(), Source::Text { name, text }))
        .collect();
    Ok(picket_export::export(&config, &sources)?)
}
