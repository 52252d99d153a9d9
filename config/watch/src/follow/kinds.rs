//! Keeps each kind of one session up to date, from its first list on.
//!
//! Kinds are watched and listed again independently. Only when one appears, disappears or changes
//! whether it may be read, is its whole set listed again, and reported as one batch.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::select_all;
use hyper::StatusCode;
use picket_export::Kind;
use picket_service::backoff::Backoff;
use picket_service::logging::RepeatedError;
use picket_service::response::HttpError;
use prometheus::{IntCounter, IntGauge};
use tokio::sync::watch as latest;
use tokio::time::{Instant, sleep, sleep_until};

use super::discovery::{FORBIDDEN_REMEDY, Groups, is_forbidden};
use super::kind_set::{self, Next};
use super::list::{self, Cursor};
use super::queue::{Rejected, UpdateQueue};
use super::session::{BUSY_BACKOFF, Session, Unreachable, busy_for};
use super::update::Update;
use super::watch::Watch;
use crate::api::{is_optional, plugin, resource_name, watched_kinds};

/// How often to look for unsupported policies, and to list an optional kind that is not watched.
pub const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// For an optional kind that its API group lacks. A plugin's CRDs are installed one after another.
const INSTALL_BACKOFF: Backoff = Backoff::new(MIN_RETRY, POLL_INTERVAL);
const MIN_RETRY: Duration = Duration::from_millis(500);
pub const RETRY_BACKOFF: Backoff = Backoff::new(MIN_RETRY, Duration::from_secs(2));
/// After a session or watch has lasted this long, its backoff starts again from the shortest delay.
pub const STABLE: Duration = Duration::from_secs(30);

pub struct ClusterMetrics {
    pub up: IntGauge,
    pub lists: IntCounter,
    pub errors: IntCounter,
}

/// For each kind of a set, how to follow it, or why it could not be listed.
type Set = Vec<(Kind, Result<Next>)>;

/// Fails if the cluster was unreachable while `set` was listed.
pub fn ensure_reachable(set: Set) -> Result<Set> {
    let check = |(kind, next): (Kind, Result<Next>)| match next {
        Err(why) if why.is::<Unreachable>() => Err(why),
        next => Ok((kind, next)),
    };
    set.into_iter().map(check).collect()
}

pub struct Kinds<'a> {
    session: &'a Session<'a>,
    metrics: &'a ClusterMetrics,
    queue: &'a UpdateQueue,
    /// How many kinds are not up to date.
    behind: Cell<usize>,
    /// Refreshed after each health check.
    pub groups: latest::Sender<Groups>,
}

impl<'a> Kinds<'a> {
    pub fn new(session: &'a Session, metrics: &'a ClusterMetrics, queue: &'a UpdateQueue) -> Self {
        Self {
            session,
            metrics,
            queue,
            behind: watched_kinds().count().into(),
            groups: latest::Sender::default(),
        }
    }

    /// Sets the `up` metric, and returns whether every kind is up to date.
    pub fn update_status(&self) -> bool {
        let is_current = self.behind.get() == 0;
        self.metrics.up.set(is_current.into());
        is_current
    }

    /// Returns only when the session must end.
    pub async fn follow_set(&self, mut set: Set) -> Result<Infallible> {
        let kinds = Vec::from_iter(set.iter().map(|(kind, _)| *kind));
        loop {
            let follow = |(kind, next)| Box::pin(self.follow_kind(kind, next, kinds.len() == 1));
            select_all(set.into_iter().map(follow)).await.0?;
            set = self.list_set(&kinds).await?;
        }
    }

    async fn list_set(&self, kinds: &[Kind]) -> Result<Set> {
        let listed = kind_set::list(self.session, kinds).await;
        let set = ensure_reachable(listed.kinds)?;
        if set.iter().any(|(_, it)| matches!(it, Ok(Next::Watch(_)))) {
            self.metrics.lists.inc();
        }
        self.queue.push(listed.updates).await?;
        Ok(set)
    }

    /// Follows a kind, and lists it again after each failure. Returns when its whole set must be
    /// listed again, which is never the case for a kind that `is_alone` in its set.
    async fn follow_kind(&self, kind: Kind, start: Result<Next>, is_alone: bool) -> Result<()> {
        let mut state = KindState {
            kind,
            name: format!("{}: {}", self.session.cluster.name, resource_name(kind)),
            up_to_date: None,
            is_polled: false,
            install_backoff: INSTALL_BACKOFF,
            last_error: RepeatedError::default(),
        };
        let before = start.as_ref().ok().map(std::mem::discriminant);
        let (mut next, mut backoff, mut list_time) = (start, RETRY_BACKOFF, Duration::ZERO);
        loop {
            let began = Instant::now();
            let waited = match next {
                Ok(next) => self.await_need_for_list(&mut state, next).await,
                Err(why) => Err(why),
            };
            if let Err(why) = waited {
                let busy = busy_for(&why).unwrap_or_default();
                self.report_failure(&mut state, why)?;
                if began.elapsed() > STABLE {
                    backoff.reset();
                }
                // A list that fails slowly is expensive for the server, so it is repeated less often.
                sleep_until(began + backoff.next_delay_at_least(list_time * 4)).await;
                sleep(busy).await;
            }
            sleep_until(began + MIN_RETRY).await;
            let began = Instant::now();
            next = match list::list(self.session, kind).await {
                Ok(listing) => {
                    let (objects, why, next) = kind_set::split(kind, listing);
                    if !is_alone && Some(std::mem::discriminant(&next)) != before {
                        return Ok(());
                    }
                    let mut updates = vec![Update::List(kind, objects)];
                    let is_served = matches!(next, Next::Watch(_));
                    state.is_polled &= is_served;
                    if !state.is_polled {
                        updates.push(Update::unreadable(&self.session.cluster.name, kind, why));
                    }
                    self.metrics.lists.inc_by(is_served.into());
                    self.queue.push(updates).await?;
                    Ok(next)
                }
                Err(why) => Err(why),
            };
            list_time = began.elapsed().min(Duration::from_secs(15));
        }
    }

    /// Passes on a failure that ends the session, and logs any other.
    fn report_failure(&self, state: &mut KindState<'_>, why: anyhow::Error) -> Result<()> {
        state.up_to_date = None;
        if why.is::<Unreachable>() || why.is::<Rejected>() {
            return Err(why);
        } else if HttpError::status_of(&why) == Some(StatusCode::GONE) {
            // The resourceVersion is too old, or a custom resource was removed.
            log::info!("{}: listing again after {why}", state.name);
        } else {
            self.metrics.errors.inc();
            self.metrics.up.set(0);
            state.last_error.report(format!("{}: {why:#}", state.name));
        }
        Ok(())
    }

    /// Counts a kind as up to date, and keeps it so, until it is worth listing again.
    async fn await_need_for_list<'s>(
        &'s self,
        state: &mut KindState<'s>,
        next: Next,
    ) -> Result<()> {
        if let Next::Watch(cursor) = next {
            return self.watch(state, cursor).await;
        }
        self.set_up_to_date(state);
        let group = state.kind.group();
        let mut groups = self.groups.subscribe();
        match next {
            Next::Idle => pending().await,
            Next::AwaitInstallation if !is_optional(state.kind) => {}
            // Waiting for a group takes no request of its own.
            Next::AwaitInstallation if !groups.borrow().contains_key(group) => {}
            Next::AwaitInstallation => sleep(state.install_backoff.next_delay()).await,
            _ => sleep(POLL_INTERVAL).await,
        }
        while !group.is_empty() {
            groups.changed().await?;
            if groups.borrow().contains_key(group) {
                break;
            }
        }
        Ok(())
    }

    async fn watch<'s>(&'s self, state: &mut KindState<'s>, mut cursor: Cursor) -> Result<()> {
        let mut backoff = BUSY_BACKOFF;
        loop {
            let began = Instant::now();
            let mut watch = match Watch::start(self.session, &cursor).await {
                Ok(watch) => watch,
                // Its CRD was deleted, or no longer serves this version.
                Err(why) if HttpError::status_of(&why) == Some(StatusCode::NOT_FOUND) => {
                    return Ok(());
                }
                // An earlier reader role allows listing some plugins' kinds, but not watching them.
                Err(why) if is_forbidden(&why) && plugin(state.kind).is_some() => {
                    self.set_polled(state, true).await?;
                    self.set_up_to_date(state);
                    sleep(POLL_INTERVAL).await;
                    return Ok(());
                }
                Err(why) => {
                    // The cursor stays valid while the server is busy.
                    let minimum = busy_for(&why).ok_or(why)?;
                    state.up_to_date = None;
                    sleep(backoff.next_delay_at_least(minimum)).await;
                    continue;
                }
            };
            backoff.reset();
            self.set_polled(state, false).await?;
            self.set_up_to_date(state);
            while let Some(update) = watch.next(self.session, &mut cursor).await? {
                self.queue.push(vec![update]).await?;
            }
            sleep_until(began + MIN_RETRY).await;
        }
    }

    fn set_up_to_date<'s>(&'s self, state: &mut KindState<'s>) {
        if state.up_to_date.is_none() {
            state.up_to_date = Some(UpToDate::new(&self.behind));
            self.update_status();
            state.last_error.clear();
        }
    }

    async fn set_polled(&self, state: &mut KindState<'_>, is_polled: bool) -> Result<()> {
        if std::mem::replace(&mut state.is_polled, is_polled) != is_polled {
            let why = is_polled.then(|| {
                format!(
                    "picket is not allowed to watch this kind, and lists it every \
                     {POLL_INTERVAL:?} instead: {FORBIDDEN_REMEDY}"
                )
            });
            let notice = Update::unreadable(&self.session.cluster.name, state.kind, why);
            self.queue.push(vec![notice]).await?;
        }
        Ok(())
    }
}

struct KindState<'a> {
    kind: Kind,
    /// The cluster and the kind, for the log.
    name: String,
    up_to_date: Option<UpToDate<'a>>,
    /// Whether it may be listed but not watched.
    is_polled: bool,
    install_backoff: Backoff,
    last_error: RepeatedError,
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
