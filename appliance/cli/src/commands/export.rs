//! `picket export`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use picket_export::{Config, Source};
use picket_model::{Error, Name, store};

use super::Outcome;

/// Turn clusters' pods and policies into a policy folder
#[derive(clap::Args)]
pub struct Arguments {
    /// Read cluster NAME from a manifest file or folder; a NAME may be given several times
    #[arg(value_name = "NAME=PATH", value_parser = cluster_source)]
    sources: Vec<(Name, PathBuf)>,

    /// The clusters' ranges, peerings and meshes
    #[arg(long, value_name = "clusters.toml")]
    config: Option<PathBuf>,

    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Withhold grants that depend on what a packet filter cannot see, such as an HTTP path
    #[arg(long)]
    strict: bool,

    /// Also write PROVIDER.yaml here: NetworkPolicies that enforce protected borders inside a provider
    #[arg(long, value_name = "DIR")]
    companions: Option<PathBuf>,
}

fn cluster_source(text: &str) -> Result<(Name, PathBuf), String> {
    match text.split_once('=') {
        Some((name, path)) if !name.is_empty() && !path.is_empty() => {
            Ok((name.into(), path.into()))
        }
        _ => Err("write a cluster's name and its manifests, as in east=./manifests".into()),
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    let sources = arguments.sources.iter();
    let sources: Vec<_> = sources
        .map(|(n, path)| (n.clone(), Source::Path(path)))
        .collect();
    let mut config = Config::default();
    if let Some(path) = &arguments.config {
        config = Config::load(path)?;
        let names: Vec<&str> = sources.iter().map(|(name, _)| name.as_str()).collect();
        let checked = config.check_sources(&names).map_err(|why| anyhow!(why));
        checked.with_context(|| path.display().to_string())?;
    }
    anyhow::ensure!(
        !sources.is_empty(),
        "name a cluster, as in east=./manifests"
    );
    config.strict |= arguments.strict;

    let inventories = picket_export::read(&config, &sources)?;
    let companions = arguments
        .companions
        .as_deref()
        .map(|folder| (folder, picket_export::companions(&config, &inventories)));
    let document = picket_export::lower(&config, &inventories);
    drop(inventories);
    let policy = store::Writer::new(&arguments.out).write(document)?;
    if let Some((folder, files)) = companions {
        write_companions(folder, &files)?;
    }
    for notice in policy.notices() {
        log::warn!("{notice}");
    }
    log::info!(
        "wrote {}: {} endpoints, {} rules, revision {}",
        arguments.out.display(),
        policy.endpoints().count(),
        policy.rules().count(),
        policy.revision()
    );
    Ok(Outcome::Done)
}

fn write_companions(folder: &Path, files: &BTreeMap<Name, String>) -> Result<(), Error> {
    if files.is_empty() {
        log::warn!("no peering has protected borders, so there are no companion policies");
    }
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    files.iter().try_for_each(|(provider, text)| {
        let path = folder.join(format!("{provider}.yaml"));
        store::replace_file(&path, text.as_bytes(), 0o644).map_err(Error::io(&path))
    })
}
