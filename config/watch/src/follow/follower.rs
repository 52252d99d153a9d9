//! Lists and watches one cluster for as long as the process lives.
//!
//! Each session starts by listing every kind, and reports those lists together. A resourceVersion
//! from an earlier session is never reused: the cluster may have been restored from a backup since,
//! and the watch would then stay silent. After that each kind is watched independently, so one that
//! fails keeps its last state and delays no other. A health check every second tells a quiet
//! cluster from a dead link.

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use hyper::StatusCode;
use picket_export::{ClusterConfig, Kind};
use picket_service::backoff::Backoff;
use picket_service::logging::RepeatedError;
use picket_service::response::HttpError;
use prometheus::{IntCounter, IntGauge};
use tokio::sync::watch as latest;
use tokio::time::{Instant, sleep, sleep_until};

use super::discovery::{self, GROUPS_PATH, Groups};
use super::list::{self, Cursor};
use super::queue::{Rejected, UpdateQueue};
use super::session::{BUSY_BACKOFF, Session, Unreachable, busy_for};
use super::snapshot::Snapshot;
use super::unsupported;
use super::update::Update;
use super::watch::Watch;
use crate::api::{Connector, ProbeTimeout, is_optional, resource_name, watched_kinds};
use crate::clock;

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
/// How often to look for unsupported policies, and for optional kinds that are missing.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
const MIN_RETRY: Duration = Duration::from_millis(500);
const RETRY_BACKOFF: Backoff = Backoff::new(MIN_RETRY, Duration::from_secs(2));
/// Each attempt with a state that cannot be exported takes time from the other clusters.
const REJECTED_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
/// After a session or watch has lasted this long, its backoff starts again from the shortest delay.
const STABLE: Duration = Duration::from_secs(30);

pub struct ClusterMetrics {
    pub up: IntGauge,
    pub lists: IntCounter,
    pub errors: IntCounter,
}

pub struct Follower {
    pub cluster: ClusterConfig,
    pub connector: Connector,
    pub metrics: ClusterMetrics,
    pub queue: Arc<UpdateQueue>,
}

impl Follower {
    pub async fn run(self) -> Infallible {
        let (mut retry, mut rejected) = (RETRY_BACKOFF, REJECTED_BACKOFF);
        let mut last_error = RepeatedError::default();
        loop {
            let began = Instant::now();
            self.queue.start_session();
            let Err(why) = self.run_session(&mut last_error).await;
            self.metrics.up.set(0);
            self.metrics.errors.inc();
            let _ = self.queue.push(vec![Update::AttemptEnded]).await;
            if began.elapsed() > STABLE {
                (retry, rejected) = (RETRY_BACKOFF, REJECTED_BACKOFF);
            }
            if why.is::<Rejected>() {
                // The writer has logged the reason.
                sleep(rejected.next_delay()).await;
            } else {
                last_error.report(format!("{}: {why:#}", self.cluster.name));
                sleep(retry.next_delay_at_least(busy_for(&why).unwrap_or_default())).await;
            }
        }
    }

    async fn run_session(&self, last_error: &mut RepeatedError) -> Result<Infallible> {
        let watcher = Watcher {
            session: Session::open(&self.cluster, &self.connector).await?,
            metrics: &self.metrics,
            queue: &self.queue,
            kinds_behind: watched_kinds().count().into(),
            groups: latest::Sender::default(),
        };
        tokio::select! {
            ended = watcher.check_health() => ended,
            ended = watcher.check_unsupported_kinds() => ended,
            ended = watcher.follow_kinds(last_error) => ended,
        }
    }
}

/// The concurrent parts of one session. Each returns only when the session must end.
struct Watcher<'a> {
    session: Session<'a>,
    metrics: &'a ClusterMetrics,
    queue: &'a UpdateQueue,
    /// How many kinds are not up to date.
    kinds_behind: Cell<usize>,
    /// Refreshed after each health check.
    groups: latest::Sender<Groups>,
}

impl Watcher<'_> {
    async fn check_health(&self) -> Result<Infallible> {
        let (mut backoff, mut delay) = (BUSY_BACKOFF, HEALTH_INTERVAL);
        loop {
            sleep(delay).await;
            self.session.list_progress.store(false, Relaxed);
            delay = HEALTH_INTERVAL;
            let Err(why) = self.check_health_once().await else {
                backoff.reset();
                continue;
            };
            // Starting a new session would add to the load of a busy server or a full link.
            let is_listing = why.is::<ProbeTimeout>() && self.session.list_progress.load(Relaxed);
            match busy_for(&why) {
                Some(minimum) => delay = backoff.next_delay_at_least(minimum),
                None if is_listing => {}
                None => return Err(why),
            }
            self.metrics.up.set(0);
        }
    }

    async fn check_health_once(&self) -> Result<()> {
        let began = clock::now();
        self.session.check_health().await?;
        // An empty batch still finds out whether the writer has rejected the session.
        let confirmation = self.update_status().then_some(Update::Confirmed(began));
        self.queue.push(Vec::from_iter(confirmation)).await?;
        let groups =
            async { discovery::parse_groups(self.session.probe(GROUPS_PATH).await?).await };
        match groups.await {
            Ok(groups) => _ = self.groups.send_replace(groups),
            Err(why) if why.is::<ProbeTimeout>() || busy_for(&why).is_some() => return Err(why),
            Err(why) => log::debug!("{}: discovery: {why:#}", self.session.cluster.name),
        }
        Ok(())
    }

    /// Sets the `up` metric, and returns whether every kind is up to date.
    fn update_status(&self) -> bool {
        let is_current = self.kinds_behind.get() == 0;
        self.metrics.up.set(is_current.into());
        is_current
    }

    async fn check_unsupported_kinds(&self) -> Result<Infallible> {
        let mut latest = self.groups.subscribe();
        loop {
            latest.changed().await?;
            let groups = latest.borrow().clone();
            let notices = unsupported::check(&self.session, &groups).await;
            self.queue.push(notices).await?;
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn follow_kinds(&self, last_error: &mut RepeatedError) -> Result<Infallible> {
        let mut snapshot = Snapshot::take(&self.session).await;
        let mut kinds = Vec::new();
        for (kind, cursor) in snapshot.cursors {
            match cursor {
                Err(why) if why.is::<Unreachable>() => return Err(why),
                cursor => kinds.push(self.follow_kind(kind, cursor)),
            }
        }
        let count = |update: &Update| match update {
            Update::List(_, Some(objects)) => objects.len(),
            _ => 0,
        };
        let objects: usize = snapshot.updates.iter().map(count).sum();
        log::info!("{}: listed {objects} objects", self.session.cluster.name);
        last_error.clear();
        self.metrics.lists.inc();
        snapshot.updates.push(Update::AttemptEnded);
        self.queue.push(snapshot.updates).await?;
        try_join_all(kinds).await?;
        bail!("there is no kind to follow")
    }

    /// Watches a kind from its first list on, and lists it again after each failure.
    async fn follow_kind(
        &self,
        kind: Kind,
        mut start: Result<Option<Cursor>>,
    ) -> Result<Infallible> {
        let name = format!("{}: {}", self.session.cluster.name, resource_name(kind));
        let (mut last_error, mut backoff) = (RepeatedError::default(), RETRY_BACKOFF);
        let mut list_time = Duration::ZERO;
        loop {
            let began = Instant::now();
            let Err(why) = match start {
                Ok(cursor) => self.watch_kind(kind, cursor, &mut last_error).await,
                Err(why) => Err(why),
            };
            if why.is::<Unreachable>() || why.is::<Rejected>() {
                return Err(why);
            } else if HttpError::status_of(&why) == Some(StatusCode::GONE) {
                // The resourceVersion is too old, or a custom resource was removed.
                log::info!("{name}: listing again after {why}");
            } else {
                self.metrics.errors.inc();
                self.metrics.up.set(0);
                last_error.report(format!("{name}: {why:#}"));
            }
            if began.elapsed() > STABLE {
                backoff.reset();
            }
            // A list that fails slowly is expensive for the server, so it is repeated less often.
            sleep_until(began + backoff.next_delay_at_least(list_time * 4)).await;
            sleep(busy_for(&why).unwrap_or_default()).await;
            let began = Instant::now();
            start = self.list(kind).await;
            list_time = began.elapsed().min(Duration::from_secs(15));
        }
    }

    async fn list(&self, kind: Kind) -> Result<Option<Cursor>> {
        let (updates, cursor) = list::list(&self.session, kind).await?;
        if cursor.is_some() {
            self.metrics.lists.inc();
        }
        self.queue.push(updates).await?;
        Ok(cursor)
    }

    /// Keeps a kind up to date, and counts it as such, until that fails.
    async fn watch_kind(
        &self,
        kind: Kind,
        mut cursor: Option<Cursor>,
        last_error: &mut RepeatedError,
    ) -> Result<Infallible> {
        let (mut up_to_date, mut backoff) = (None, BUSY_BACKOFF);
        loop {
            let began = Instant::now();
            let watch = match &cursor {
                Some(cursor) => match Watch::start(&self.session, cursor).await {
                    Ok(watch) => Some(watch),
                    // Its CRD was deleted, or no longer serves this version.
                    Err(why) if HttpError::status_of(&why) == Some(StatusCode::NOT_FOUND) => None,
                    Err(why) => {
                        // The cursor stays valid while the server is busy.
                        let minimum = busy_for(&why).ok_or(why)?;
                        up_to_date = None;
                        sleep(backoff.next_delay_at_least(minimum)).await;
                        continue;
                    }
                },
                None => None,
            };
            backoff.reset();
            if up_to_date.is_none() {
                up_to_date = Some(UpToDate::new(&self.kinds_behind));
                self.update_status();
                last_error.clear();
            }
            if let (Some(mut watch), Some(cursor)) = (watch, &mut cursor) {
                while let Some(update) = watch.next(&self.session, cursor).await? {
                    self.queue.push(vec![update]).await?;
                }
            } else {
                if cursor.take().is_none() {
                    self.wait_for_group(kind).await?;
                }
                cursor = self.list(kind).await?;
            }
            sleep_until(began + MIN_RETRY).await;
        }
    }

    /// Waits until a kind that is missing is worth listing again.
    async fn wait_for_group(&self, kind: Kind) -> Result<()> {
        if is_optional(kind) {
            sleep(POLL_INTERVAL).await;
        }
        let mut groups = self.groups.subscribe();
        loop {
            groups.changed().await?;
            if groups.borrow().contains_key(kind.group()) {
                return Ok(());
            }
        }
    }
}

/// Counts one kind as up to date until it is dropped.
struct UpToDate<'a>(&'a Cell<usize>);

impl<'a> UpToDate<'a> {
    fn new(kinds_behind: &'a Cell<usize>) -> Self {
        kinds_behind.update(|count| count - 1);
        Self(kinds_behind)
    }
}

impl Drop for UpToDate<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count + 1);
    }
}
