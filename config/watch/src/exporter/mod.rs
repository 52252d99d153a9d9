//! `picket export`, from any mix of live clusters and manifest files.

mod files;
mod journal;
mod metrics;
mod mirror;
mod publisher;
mod unseen;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use picket_export::access::Access;
use picket_export::{ClusterConfig, Config, Inventories, Source};
use picket_model::Name;
use picket_service::pages::Pages;
use picket_service::server::Server;
use picket_service::{secret, service};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::files::Files;
use self::metrics::Metrics;
use self::mirror::Mirror;
use self::publisher::Publisher;
use crate::api::Way;
use crate::follow::{self, Follower, News};
use crate::oidc::Issuer;
use crate::renew;

/// When this much news is waiting, the watches wait too.
const QUEUE: usize = 256;

pub struct Exporter {
    pub config: Config,
    /// The clusters given as `NAME=PATH`, which take the place of any way in.
    pub files: Vec<(Name, PathBuf)>,
    pub out: PathBuf,
}

impl Exporter {
    fn live(&self) -> impl Iterator<Item = (&ClusterConfig, Access<'_>)> {
        let clusters = self.config.clusters.iter();
        let unfiled = clusters.filter(|c| !self.files.iter().any(|(name, _)| *name == c.name));
        unfiled.filter_map(|cluster| Some((cluster, cluster.access()?)))
    }

    /// Every cluster that is read.
    pub fn clusters(&self) -> Vec<&str> {
        let files = self.files.iter().map(|(name, _)| name.as_str());
        files
            .chain(self.live().map(|(cluster, _)| cluster.name.as_str()))
            .collect()
    }

    fn state_dir(&self) -> PathBuf {
        self.config
            .state_dir
            .clone()
            .unwrap_or_else(|| self.out.join(".state"))
    }

    /// Reads every cluster once. If any cannot be read whole, that is an error.
    pub fn read(&self) -> Result<Inventories> {
        let sources = self.files.iter();
        let sources = sources.map(|(name, path)| (name.clone(), Source::Path(path)));
        let mut inventories = picket_export::read(&self.config, &Vec::from_iter(sources))?;
        if self.live().next().is_some() {
            let listed = service::block_on(async {
                let ways = self.ways(&self.state_dir()).await?;
                try_join_all(ways.into_iter().map(|(cluster, way)| async move {
                    let lists = follow::list_once(cluster, &way).await;
                    let lists = lists.context(cluster.name.clone())?;
                    let mut objects = lists.iter().flat_map(|list| &list.objects);
                    if let Some(invalid) = objects.find_map(|object| object.parsed.as_ref().err()) {
                        bail!("{}: {invalid}", cluster.name);
                    }
                    let mut mirror = Mirror::default();
                    mirror.apply(News::Lists(lists));
                    Ok((cluster.name.clone(), mirror.inventory))
                }))
                .await
            });
            inventories.extend(listed?);
        }
        Ok(inventories)
    }

    /// Keeps the folder current until it is told to stop. `on_revision` is called after each write.
    pub fn watch(&self, pages: &Arc<Pages>, on_revision: impl Fn()) -> Result<()> {
        for (_, path) in &self.files {
            let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
            ensure!(
                !is_pipe,
                "{} cannot be read twice: --watch needs a file or a folder",
                path.display()
            );
        }
        service::run(async {
            let metrics = Arc::new(Metrics::new(pages)?);
            let files = self.open_files()?;
            let mut publisher =
                Publisher::new(self.config.clone(), files, &self.out, metrics.clone());
            let state = self.state_dir();
            // Made first, or it would get the state folder's private mode.
            fs::create_dir_all(&self.out)
                .with_context(|| format!("cannot make {}", self.out.display()))?;
            let _lock = claim(&state)?;
            let ways = self.ways(&state).await?;
            if let Some(settings) = &self.config.metrics {
                tokio::spawn(Server::plain(settings.listen).await?.serve(pages.clone()));
            }

            let (sender, news) = mpsc::channel(QUEUE);
            let mut tasks = JoinSet::new();
            for (cluster, way) in ways {
                publisher.restore(cluster, &state);
                if let Way::Https(https) = &way {
                    let expiry = metrics.credential_expiry.clone();
                    tasks.spawn(renew::keep_current(
                        cluster.name.clone(),
                        https.clone(),
                        expiry,
                    ));
                }
                let (vitals, news) = (metrics.vitals(&cluster.name), sender.clone());
                tasks.spawn(
                    Follower {
                        cluster: cluster.clone(),
                        way,
                        vitals,
                        news,
                    }
                    .run(),
                );
            }
            tokio::select! {
                result = publisher.run(news, on_revision) => result,
                Some(Err(why)) = tasks.join_next() => bail!("a cluster's follower failed: {why}"),
            }
        })
    }

    fn open_files(&self) -> Result<Vec<Files>> {
        let mut paths = BTreeMap::<_, Vec<_>>::new();
        for (name, path) in &self.files {
            paths.entry(name.as_str()).or_default().push(path.clone());
        }
        let open = |(name, paths)| Files::open(self.config.cluster(name).into_owned(), paths);
        paths.into_iter().map(open).collect()
    }

    async fn ways(&self, state: &Path) -> Result<Vec<(&ClusterConfig, Way)>> {
        let is_needed = self
            .live()
            .any(|(_, access)| matches!(access, Access::Proxy(_)));
        let issuer = match self.config.issuer.as_ref().filter(|_| is_needed) {
            Some(settings) => Some(Issuer::start(settings, state).await.context("the issuer")?),
            None => None,
        };
        let mut ways = Vec::new();
        for (cluster, access) in self.live() {
            let way = Way::new(cluster, access, issuer.as_ref(), state);
            ways.push((cluster, way.context(cluster.name.clone())?));
        }
        Ok(ways)
    }
}

/// Makes the state folder, and holds it against other exports for as long as the result lives.
fn claim(state: &Path) -> Result<File> {
    secret::make_folder(state)?;
    // It holds secrets, and by default lies in a folder that people commit.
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
