//! Lists and watches one cluster for as long as the process lives.
//!
//! Each session starts by listing every kind, and reports those lists together. A resourceVersion
//! from an earlier session is never reused: the cluster may have been restored from a backup since,
//! and the watch would then stay silent. After that each kind is watched independently, so one that
//! fails keeps its last state and delays no other. A health check every second tells a quiet
//! cluster from a dead link.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use picket_export::ClusterConfig;
use picket_service::backoff::Backoff;
use picket_service::logging::RepeatedError;
use tokio::time::{Instant, sleep};

use super::discovery::{self, GROUPS_PATH};
use super::kinds::{ClusterMetrics, Kinds, POLL_INTERVAL, RETRY_BACKOFF, STABLE, ensure_reachable};
use super::queue::{Rejected, UpdateQueue};
use super::session::{BUSY_BACKOFF, Session, busy_for};
use super::snapshot::Snapshot;
use super::unsupported;
use super::update::Update;
use crate::api::{Connector, Late, ProbeTimeout};
use crate::clock;

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
/// Each attempt with a state that cannot be exported takes time from the other clusters.
const REJECTED_BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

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
        let session = &Session::open(&self.cluster, &self.connector).await?;
        let watcher = Watcher {
            session,
            metrics: &self.metrics,
            queue: &self.queue,
            kinds: Kinds::new(session, &self.metrics, &self.queue),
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
    session: &'a Session<'a>,
    metrics: &'a ClusterMetrics,
    queue: &'a UpdateQueue,
    kinds: Kinds<'a>,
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
        let late = Late::Wait(&|| {
            self.metrics.up.set(0);
            log::warn!(
                "{}: {ProbeTimeout}, still waiting",
                self.session.cluster.name
            );
        });
        self.session.check_health(late).await?;
        // An empty batch still finds out whether the writer has rejected the session.
        let confirmation = self
            .kinds
            .update_status()
            .then_some(Update::Confirmed(began));
        self.queue.push(Vec::from_iter(confirmation)).await?;
        let groups =
            async { discovery::parse_groups(self.session.probe(GROUPS_PATH, late).await?).await };
        match groups.await {
            Ok(groups) => _ = self.kinds.groups.send_replace(groups),
            Err(why) if why.is::<ProbeTimeout>() || busy_for(&why).is_some() => return Err(why),
            Err(why) => log::debug!("{}: discovery: {why:#}", self.session.cluster.name),
        }
        Ok(())
    }

    async fn check_unsupported_kinds(&self) -> Result<Infallible> {
        let mut latest = self.kinds.groups.subscribe();
        loop {
            latest.changed().await?;
            let groups = latest.borrow().clone();
            let notices = unsupported::check(self.session, &groups).await;
            self.queue.push(notices).await?;
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn follow_kinds(&self, last_error: &mut RepeatedError) -> Result<Infallible> {
        let mut snapshot = Snapshot::take(self.session).await;
        let sets = snapshot.sets.into_iter().map(ensure_reachable);
        let sets = sets.collect::<Result<Vec<_>>>()?;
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
        try_join_all(sets.into_iter().map(|set| self.kinds.follow_set(set))).await?;
        bail!("there is no kind to follow")
    }
}
