//! `picket export`, from any mix of live clusters and manifest files.

mod border;
mod cache;
mod files;
mod journal;
mod live;
mod metrics;
mod pod_ranges;
mod sources;
mod unseen;
mod writer;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use picket_export::access::Access;
use picket_export::{ClusterConfig, Config, Inventories, Source};
use picket_model::{Cluster, Name, Policy, store};
use picket_service::monitoring::Monitoring;
use picket_service::server::Server;
use picket_service::{runtime, secret};
use tokio::sync::Notify;

use self::border::BorderSource;
use self::cache::ClusterCache;
use self::files::FileSource;
use self::live::LiveSource;
use self::metrics::Metrics;
use self::sources::Sources;
use self::writer::{PolicyWriter, Publish};
use crate::api::Connector;
use crate::follow::{self, Follower, Update, UpdateQueue};
use crate::oidc::Issuer;
use crate::renew;

pub struct Exporter {
    pub config: Config,
    /// The clusters given as `NAME=PATH`. They are not contacted, even if they have an access method.
    pub files: Vec<(Name, PathBuf)>,
    pub out: PathBuf,
}

/// The result of reading every cluster once.
pub struct Clusters {
    pub inventories: Inventories,
    /// What else is known about the live clusters.
    live: Vec<(Name, ClusterCache)>,
}

impl Exporter {
    fn live(&self) -> impl Iterator<Item = (&ClusterConfig, Access<'_>)> {
        let clusters = self.config.clusters.iter();
        let live = clusters.filter(|c| !self.files.iter().any(|(name, _)| *name == c.name));
        live.filter_map(|cluster| Some((cluster, cluster.access()?)))
    }

    /// The names of all clusters that are read.
    pub fn clusters(&self) -> Vec<&str> {
        let files = self.files.iter().map(|(name, _)| name.as_str());
        files
            .chain(self.live().map(|(cluster, _)| cluster.name.as_str()))
            .collect()
    }

    fn state_dir(&self) -> PathBuf {
        let configured = self.config.state_dir.clone();
        configured.unwrap_or_else(|| self.out.join(".state"))
    }

    /// Reads every cluster once. It is an error if any cannot be read completely.
    pub fn read(&self) -> Result<Clusters> {
        let sources = self.files.iter();
        let sources = sources.map(|(name, path)| (name.clone(), Source::Path(path)));
        let mut inventories = picket_export::read(&self.config, &Vec::from_iter(sources))?;
        let connectors = self.connectors(&self.state_dir())?;
        let reads = connectors.iter().map(async |(cluster, connector)| {
            let cache = read_live(cluster, connector).await;
            Ok((cluster.name.clone(), cache.context(cluster.name.clone())?))
        });
        let mut live = runtime::block_on(try_join_all(reads))?;
        for (name, cache) in &mut live {
            inventories.insert(name.clone(), std::mem::take(&mut cache.inventory));
        }
        picket_export::check_peerings(&self.config, &inventories).map_err(anyhow::Error::msg)?;
        picket_export::check_tiers(&inventories).map_err(anyhow::Error::msg)?;
        Ok(Clusters { inventories, live })
    }

    /// Writes one revision.
    pub fn write(&self, clusters: Clusters) -> Result<Policy> {
        let mut document = picket_export::lower(&self.config, &clusters.inventories);
        for (name, _) in &clusters.live {
            let own =
                picket_export::own_pod_ranges(&self.config, name, &clusters.inventories[name]);
            pod_ranges::check(&document, name, &own).context(name.clone())?;
        }
        drop(clusters.inventories);
        let mut ages = Vec::new();
        for (name, cache) in clusters.live {
            ages.extend(cache.index_entry(&self.config.cluster(&name)));
            document.notices.extend(cache.notices.into_values());
        }
        let mut folder = store::Writer::new(&self.out);
        folder.set_live(ages);
        Ok(folder.write(document)?)
    }

    /// Keeps the folder up to date until SIGTERM or SIGINT.
    ///
    /// `publish` is called after each write. It should fail only if the revision is too large to
    /// publish, and the cluster that made it so is then rolled back.
    pub fn watch(
        &self,
        monitoring: &Arc<Monitoring>,
        publish: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        self.watch_boxed(monitoring, &|| Box::pin(publish()))
    }

    fn watch_boxed(&self, monitoring: &Arc<Monitoring>, publish: Publish<'_>) -> Result<()> {
        runtime::run(async {
            let metrics = Metrics::new(monitoring)?;
            let files = self.open_files()?;
            let state = self.state_dir();
            // Created first, or it would get the state folder's private mode.
            fs::create_dir_all(&self.out)
                .with_context(|| format!("cannot create {}", self.out.display()))?;
            let _lock = lock_state_dir(&state)?;
            let mut config = self.config.clone();
            let border = BorderSource::open(&mut config, &state)?;
            let connectors = self.connectors(&state)?;
            if let Some(settings) = &self.config.metrics {
                Server::plain(settings.listen)?.spawn("metrics", monitoring.clone())?;
            }

            let (has_updates, mut live) = (Arc::new(Notify::new()), Vec::new());
            for (cluster, connector) in connectors {
                let queue = Arc::new(UpdateQueue::new(has_updates.clone()));
                live.push(LiveSource::restore(cluster, &state, queue.clone()));
                start_following(cluster, connector, queue, &metrics)?;
            }
            let sources = Sources::new(config, border, files, live);
            let writer = PolicyWriter::new(sources, has_updates, &self.out, publish, metrics);
            writer.run().await
        })
    }

    fn open_files(&self) -> Result<Vec<FileSource>> {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for (name, path) in &self.files {
            Cluster::check_name(name).map_err(anyhow::Error::msg)?;
            let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
            ensure!(
                !is_pipe && path != Path::new("-"),
                "{} cannot be read twice: --watch needs a file or a folder",
                path.display()
            );
            paths.entry(name.as_str()).or_default().push(path.clone());
        }
        let open = |(name, paths)| FileSource::open(self.config.cluster(name).into_owned(), paths);
        paths.into_iter().map(open).collect()
    }

    fn connectors(&self, state: &Path) -> Result<Vec<(&ClusterConfig, Connector)>> {
        let needs_issuer = (self.live()).any(|(_, access)| matches!(access, Access::Proxy(_)));
        let issuer = match self.config.issuer.as_ref().filter(|_| needs_issuer) {
            Some(settings) => Some(Issuer::start(settings, state).context("the issuer")?),
            None => None,
        };
        let mut connectors = Vec::new();
        for (cluster, access) in self.live() {
            let connector = Connector::new(cluster, access, issuer.as_ref(), state);
            connectors.push((cluster, connector.context(cluster.name.clone())?));
        }
        Ok(connectors)
    }
}

async fn read_live(cluster: &ClusterConfig, connector: &Connector) -> Result<ClusterCache> {
    let mut cache = ClusterCache::default();
    for update in follow::list_once(cluster, connector).await? {
        if let Update::List(_, Some(objects)) = &update
            && let Some(invalid) = objects.iter().find_map(|it| it.parsed.as_ref().err())
        {
            bail!("{invalid}");
        }
        cache.apply(update);
    }
    Ok(cache)
}

/// Each cluster gets its own thread, so that the time spent on its responses delays no other.
fn start_following(
    cluster: &ClusterConfig,
    connector: Connector,
    queue: Arc<UpdateQueue>,
    metrics: &Metrics,
) -> Result<()> {
    let expiry = metrics.credential_expiry.clone();
    let follower = Follower {
        cluster: cluster.clone(),
        connector,
        metrics: metrics.for_cluster(&cluster.name),
        queue,
    };
    runtime::spawn_thread("follow", async move || {
        if let Connector::Https(https) = &follower.connector {
            let renewal =
                renew::keep_renewing(follower.cluster.name.clone(), https.clone(), expiry);
            runtime::spawn(Box::pin(async { _ = renewal.await }));
        }
        follower.run().await
    })
}

/// Creates the state folder, and locks it against other exports until the result is dropped.
fn lock_state_dir(state: &Path) -> Result<File> {
    secret::make_folder(state)?;
    // It holds secrets, and by default it is inside a folder that people commit.
    secret::write(&state.join(".gitignore"), "*\n")?;
    let lock = File::create(state.join("lock"))?;
    let locked = lock.try_lock();
    ensure!(
        !matches!(locked, Err(TryLockError::WouldBlock)),
        "another `picket export --watch` is using {}",
        state.display()
    );
    locked?;
    Ok(lock)
}
