//! The manifests of `config/examples/demo`, built into the binary.

use std::path::Path;

use anyhow::Result;
use picket_export::{Config, Source};
use picket_model::{BorderFile, Document};

macro_rules! embedded {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../../../config/examples/demo/", $name)),
        )
    };
}

pub const CLUSTERS: [&str; 2] = ["east", "west"];

/// The states of the example. Each includes the changes before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Initial,
    Quarantined,
    SshOpened,
    SshForbidden,
}

pub fn export(state: State) -> Result<Document> {
    let (name, text) = embedded!("clusters.toml");
    let mut config = Config::parse(Path::new(name), text)?;
    if state >= State::SshForbidden {
        let (name, text) = embedded!("border.toml");
        config.border_rules = Some(BorderFile::parse(Path::new(name), text)?);
    }
    let [east, west] = CLUSTERS;
    let mut manifests = vec![
        (east, embedded!("east.yaml")),
        (west, embedded!("west.yaml")),
        (west, embedded!("mesh.yaml")),
    ];
    if state >= State::Quarantined {
        manifests.push((east, embedded!("quarantine.yaml")));
    }
    if state >= State::SshOpened {
        manifests.push((west, embedded!("ssh.yaml")));
    }
    let sources: Vec<_> = manifests
        .into_iter()
        .map(|(cluster, (name, text))| (cluster.into(), Source::Text { name, text }))
        .collect();
    Ok(picket_export::export(&config, &sources)?)
}
