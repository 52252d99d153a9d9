//! `picket export`

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use picket_export::Config;
use picket_fleet::Publisher;
use picket_model::{Error, Name, store};
use picket_service::monitoring::Monitoring;
use picket_watch::Exporter;

use crate::exit::Exit;

/// Turn clusters' pods and policies into a policy folder
#[derive(clap::Args)]
pub struct Arguments {
    /// Read cluster NAME from a manifest file or folder, or - for standard input; a NAME may be given several times
    #[arg(value_name = "NAME=PATH", value_parser = cluster_source)]
    sources: Vec<(Name, PathBuf)>,

    /// The clusters' ranges, peerings and meshes, and how to reach the live ones
    #[arg(long, value_name = "clusters.toml")]
    config: Option<PathBuf>,

    /// The folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Withhold grants that depend on an HTTP request or a TLS server name, instead of inspecting
    #[arg(long)]
    strict: bool,

    /// Also write PROVIDER.yaml here: NetworkPolicies that enforce protected borders inside a provider
    #[arg(long, value_name = "DIR")]
    companions: Option<PathBuf>,

    /// Keep running, and update the folder as the clusters change
    #[arg(long, conflicts_with = "companions")]
    watch: bool,

    /// Also sign each revision and publish it to the boxes of this fleet
    #[arg(long, value_name = "fleet.toml")]
    publish: Option<PathBuf>,
}

fn cluster_source(text: &str) -> Result<(Name, PathBuf), String> {
    match text.split_once('=') {
        Some((name, path)) if !name.is_empty() && !path.is_empty() => {
            Ok((name.into(), path.into()))
        }
        _ => Err("write a cluster's name and its manifests, as in east=./manifests".into()),
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<Exit> {
    let from_stdin = arguments.sources.iter().filter(|(_, path)| path == "-");
    anyhow::ensure!(
        from_stdin.count() <= 1,
        "standard input can be read only once: save the other clusters to files"
    );
    let load = match arguments.watch {
        true => Config::load_without_border,
        false => Config::load,
    };
    let config = arguments.config.as_deref().map(load).transpose()?;
    let mut exporter = Exporter {
        config: config.unwrap_or_default(),
        files: arguments.sources,
        out: arguments.out,
    };
    exporter.config.strict |= arguments.strict;
    let clusters = exporter.clusters();
    if let Some(path) = &arguments.config {
        let checked = exporter.config.check_sources(&clusters);
        checked
            .map_err(|why| anyhow!(why))
            .with_context(|| path.display().to_string())?;
    }
    anyhow::ensure!(
        !clusters.is_empty(),
        "name a cluster, as in east=./manifests"
    );
    let publisher = |path: &Path| {
        let publisher = Publisher::new(picket_fleet::Config::load(path)?, &exporter.out);
        publisher.with_context(|| path.display().to_string())
    };
    let publisher = arguments.publish.as_deref().map(publisher).transpose()?;
    if arguments.watch {
        let monitoring = Arc::new(Monitoring::new("no policy is written yet"));
        let publish = publisher.map(|it| it.start(&monitoring)).transpose()?;
        exporter.watch(&monitoring, async || match &publish {
            Some(handle) => handle.publish().await,
            None => Ok(()),
        })?;
        return Ok(Exit::Success);
    }

    let clusters = exporter.read()?;
    let config = &exporter.config;
    let companions = arguments.companions.as_deref().map(|folder| {
        (
            folder,
            picket_export::companions(config, &clusters.inventories),
        )
    });
    let policy = exporter.write(clusters)?;
    if let Some((folder, files)) = companions {
        write_companions(folder, &files)?;
    }
    for notice in policy.notices() {
        log::warn!("{notice}");
    }
    log::info!(
        "wrote {}: {} endpoints, {} rules, revision {}",
        exporter.out.display(),
        policy.endpoints().count(),
        policy.rules().count(),
        policy.revision()
    );
    if let Some(publisher) = publisher {
        publisher.once().context("the revision is not published")?;
        log::info!("published it");
    }
    Ok(Exit::Success)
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
