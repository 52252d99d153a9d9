//! Lists and watches one cluster, for ever.
//!
//! Each session starts with a new list of every kind, handed over together: a resourceVersion from
//! before an outage may belong to a cluster that has since been restored, and would give a silent
//! watch. From then on each kind goes its own way, so one that fails keeps its last state and holds
//! up no other. A small request every second tells a quiet cluster from a dead link.

mod list;
mod object;
mod session;
mod watch;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use picket_export::{ClusterConfig, Kind};
use picket_model::Name;
use picket_service::trouble::Trouble;
use prometheus::{IntCounter, IntGauge};
use serde_json::Value;
use tokio::sync::{mpsc, watch as latest};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use list::List;
pub use object::Reported;
pub use watch::Change;

use self::list::Cursor;
use self::session::{Lost, Session};
use self::watch::Watch;
use crate::api::{Lane, Refusal, Way, group_path, resource_name, watched_kinds};
use crate::clock;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Also the longest that it takes to notice a silent cluster's return.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);
const LISTS_AT_ONCE: usize = 4;

pub enum News {
    /// The kinds that could be listed. With none, it says only that an attempt has failed.
    Lists(Vec<List>),
    Change(Change),
}

/// What the metrics say of one cluster.
pub struct Vitals {
    pub up: IntGauge,
    pub last_sync: IntGauge,
    pub lists: IntCounter,
    pub errors: IntCounter,
}

pub struct Follower {
    pub cluster: ClusterConfig,
    pub way: Way,
    pub vitals: Vitals,
    pub news: mpsc::Sender<(Name, News)>,
}

/// Lists every kind once. Any failure fails it all.
pub async fn list_once(cluster: &ClusterConfig, way: &Way) -> Result<Vec<List>> {
    let session = Session::open(cluster, way).await?;
    promptly(probe(&session)).await?;
    let results = list_all(&session).await.into_iter();
    results
        .map(|(kind, result)| Ok(result.context(resource_name(kind))?.0))
        .collect()
}

type Listed = Result<(List, Option<Cursor>)>;

async fn list_all(session: &Session<'_>) -> Vec<(Kind, Listed)> {
    let lists: Vec<_> = watched_kinds()
        .map(|kind| async move { (kind, list::list(session, kind).await) })
        .collect();
    stream::iter(lists)
        .buffer_unordered(LISTS_AT_ONCE)
        .collect()
        .await
}

/// A read that reaches etcd, and that the credential must pass.
async fn probe(session: &Session<'_>) -> Result<()> {
    let answer = session
        .get_on(Lane::Probe, "/api/v1/namespaces?limit=1")
        .await?;
    answer.json::<Value>().await.map(drop)
}

async fn promptly<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = timeout(PROBE_TIMEOUT, request).await;
    answer.with_context(|| format!("no answer in {PROBE_TIMEOUT:?}"))?
}

/// What the parts of a session share.
struct Shared<'a> {
    session: Session<'a>,
    /// How many kinds are not up to date.
    behind: AtomicUsize,
    /// The paths of the groups' versions that the cluster serves.
    groups: latest::Sender<BTreeSet<String>>,
}

impl Follower {
    pub async fn run(self) {
        let mut trouble = Trouble::default();
        loop {
            let began = Instant::now();
            let Err(why) = self.session(&mut trouble).await;
            self.vitals.up.set(0);
            self.vitals.errors.inc();
            trouble.report(format!("{}: {why:#}", self.cluster.name));
            self.send(News::Lists(Vec::new())).await;
            sleep_until(began + RETRY).await;
        }
    }

    async fn send(&self, news: News) {
        // The receiver goes only when the process ends.
        let _ = self.news.send((self.cluster.name.clone(), news)).await;
    }

    async fn session(&self, trouble: &mut Trouble) -> Result<Infallible> {
        let session = Session::open(&self.cluster, &self.way).await?;
        promptly(probe(&session)).await?;
        let behind = watched_kinds().count().into();
        let shared = Shared {
            session,
            behind,
            groups: latest::Sender::default(),
        };
        tokio::select! {
            lost = self.keep_probing(&shared) => lost,
            lost = self.follow_kinds(&shared, trouble) => lost,
        }
    }

    async fn keep_probing(&self, shared: &Shared<'_>) -> Result<Infallible> {
        let session = &shared.session;
        loop {
            sleep(PROBE_INTERVAL).await;
            session.list_has_moved();
            let answer = match promptly(probe(session)).await {
                Ok(()) => {
                    self.note_contact(shared);
                    promptly(list::served_groups(session, Lane::Probe)).await
                }
                Err(why) if !is_busy(session, &why) => return Err(why),
                Err(_) => continue,
            };
            match answer {
                Ok(served) => _ = shared.groups.send_replace(served),
                Err(why) if why.is::<Elapsed>() && !is_busy(session, &why) => return Err(why),
                Err(why) => log::debug!("{}: discovery: {why:#}", self.cluster.name),
            }
        }
    }

    fn note_contact(&self, shared: &Shared<'_>) {
        let is_current = shared.behind.load(Relaxed) == 0;
        self.vitals.up.set(is_current.into());
        if is_current {
            self.vitals.last_sync.set(clock::now());
        }
    }

    async fn follow_kinds(&self, shared: &Shared<'_>, trouble: &mut Trouble) -> Result<Infallible> {
        let (mut lists, mut starts, began) = (Vec::new(), Vec::new(), clock::now());
        for (kind, listed) in list_all(&shared.session).await {
            let start = match listed {
                Err(why) if why.is::<Lost>() => return Err(why),
                listed => listed.map(|(list, cursor)| {
                    lists.push(list);
                    cursor
                }),
            };
            starts.push(self.follow_kind(shared, kind, start));
        }
        let objects: usize = lists.iter().map(|list| list.objects.len()).sum();
        log::info!("{}: listed {objects} objects", self.cluster.name);
        trouble.clear();
        self.vitals.lists.inc();
        // The lists are stored with this time, before any watch has begun.
        if lists.len() == starts.len() {
            self.vitals.last_sync.set(began);
        }
        self.send(News::Lists(lists)).await;
        try_join_all(starts).await?;
        bail!("there is no kind to follow")
    }

    /// Takes over from a kind's first list, and returns only when the cluster is [`Lost`].
    async fn follow_kind(
        &self,
        shared: &Shared<'_>,
        kind: Kind,
        mut start: Result<Option<Cursor>>,
    ) -> Result<Infallible> {
        let (mut trouble, mut list_time) = (Trouble::default(), Duration::ZERO);
        let name = format!("{}: {}", self.cluster.name, resource_name(kind));
        loop {
            let began = Instant::now();
            let Err(why) = match start {
                Ok(cursor) => self.stay_current(shared, kind, cursor, &mut trouble).await,
                Err(why) => Err(why),
            };
            match Refusal::status_of(&why) {
                _ if why.is::<Lost>() => return Err(why),
                // The server has forgotten our place, or a custom resource was removed.
                Some(StatusCode::GONE) => log::info!("{name}: listing again after {why}"),
                _ => {
                    self.vitals.errors.inc();
                    self.note_contact(shared);
                    trouble.report(format!("{name}: {why:#}"));
                }
            }
            // A list that fails slowly is a dear one, and is not repeated at once.
            sleep_until(began + RETRY.max(list_time * 4)).await;
            let began = Instant::now();
            start = self.list(shared, kind).await;
            list_time = began.elapsed().min(Duration::from_secs(15));
        }
    }

    async fn list(&self, shared: &Shared<'_>, kind: Kind) -> Result<Option<Cursor>> {
        let (list, cursor) = list::list(&shared.session, kind).await?;
        if cursor.is_some() {
            self.vitals.lists.inc();
        }
        self.send(News::Lists(vec![list])).await;
        Ok(cursor)
    }

    /// Counts the kind as up to date from its first watch until it fails.
    async fn stay_current(
        &self,
        shared: &Shared<'_>,
        kind: Kind,
        mut cursor: Option<Cursor>,
        trouble: &mut Trouble,
    ) -> Result<Infallible> {
        let mut current = None;
        loop {
            let began = Instant::now();
            let watch = match &cursor {
                Some(cursor) => match Watch::start(&shared.session, cursor).await {
                    // Its CRD was deleted.
                    Err(why) if Refusal::status_of(&why) == Some(StatusCode::NOT_FOUND) => None,
                    watch => Some(watch?),
                },
                None => None,
            };
            current.get_or_insert_with(|| {
                let current = Current::new(&shared.behind);
                self.note_contact(shared);
                trouble.clear();
                current
            });
            if let (Some(mut watch), Some(cursor)) = (watch, &mut cursor) {
                while let Some(change) = watch.next(&shared.session, cursor).await? {
                    self.send(News::Change(change)).await;
                }
            } else {
                if cursor.is_none() {
                    until_maybe_served(shared, kind).await;
                }
                cursor = self.list(shared, kind).await?;
            }
            sleep_until(began + RETRY).await;
        }
    }
}

/// Counts one kind as up to date while it lives.
struct Current<'a>(&'a AtomicUsize);

impl<'a> Current<'a> {
    fn new(behind: &'a AtomicUsize) -> Self {
        behind.fetch_sub(1, Relaxed);
        Self(behind)
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Whether a probe failed from load, to which listing everything again would only add.
fn is_busy(session: &Session<'_>, error: &anyhow::Error) -> bool {
    Refusal::status_of(error) == Some(StatusCode::TOO_MANY_REQUESTS)
        || (error.is::<Elapsed>() && session.list_has_moved())
}

/// Discovery stands in for a poll of every missing kind. It is only a hint: a list decides.
async fn until_maybe_served(shared: &Shared<'_>, kind: Kind) {
    let mut groups = shared.groups.subscribe();
    while groups.changed().await.is_ok() {
        let mut versions = kind.versions().iter();
        if versions.any(|version| groups.borrow().contains(&group_path(kind, version))) {
            return;
        }
    }
}
