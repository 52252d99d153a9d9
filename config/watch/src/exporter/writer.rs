//! Writes a revision of the policy folder whenever a cluster changes.
//!
//! One thread does this and owns all state. Changes that arrive while a revision is being written
//! go into the next one, so a busy cluster makes revisions larger but not later.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use picket_model::{Document, Name, Notice, Policy, store};
use picket_service::logging::RepeatedError;
use picket_service::runtime;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::metrics::Metrics;
use super::sources::Sources;
use super::{files, pod_ranges};
use crate::follow::check_cluster_size;

/// How long the first revision waits for a cluster that has no stored state. Denying its traffic at
/// once would cut connections that the policy in the folder allows.
const FIRST_WAIT: Duration = Duration::from_secs(30);
/// The pause after a revision is as long as writing it took, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_secs(1);
const MAX_NOTICES_LOGGED: usize = 20;

/// Publishes the folder to a fleet. It fails only if the fleet has no room for the revision.
pub type Publish<'a> = &'a dyn Fn() -> LocalBoxFuture<'a, Result<()>>;

pub struct PolicyWriter<'a> {
    sources: Sources,
    has_updates: Arc<Notify>,
    folder: store::Writer,
    publish: Publish<'a>,
    metrics: Metrics,
    /// Whether a cluster has changed since the last revision.
    is_behind: bool,
    has_written: bool,
    /// Set while the fleet has no room even for unchanged clusters, so that a rollback cannot help.
    is_fleet_full: bool,
    notices: BTreeSet<Notice>,
}

impl<'a> PolicyWriter<'a> {
    pub fn new(
        sources: Sources,
        has_updates: Arc<Notify>,
        out: &Path,
        publish: Publish<'a>,
        metrics: Metrics,
    ) -> Self {
        Self {
            sources,
            has_updates,
            folder: store::Writer::new(out),
            publish,
            metrics,
            is_behind: true,
            has_written: false,
            is_fleet_full: false,
            notices: BTreeSet::new(),
        }
    }

    /// Fails only if the first revision cannot be written.
    pub async fn run(mut self) -> Result<()> {
        let deadline = Instant::now() + FIRST_WAIT;
        while self.sources.live.values().any(|it| !it.is_attempted) && Instant::now() < deadline {
            self.receive(deadline).await;
        }
        let revision = self.write_revision().await?;
        log::info!("wrote revision {revision}; watching for changes");
        runtime::ready();

        let (mut next_write, mut next_poll) = (Instant::now(), Instant::now());
        let mut last_error = RepeatedError::default();
        loop {
            let wake = match self.is_behind {
                true => next_write.min(next_poll),
                false => next_poll,
            };
            self.receive(wake).await;
            if Instant::now() >= next_poll {
                self.is_behind |= self.sources.poll_files();
                next_poll = Instant::now() + files::POLL_INTERVAL;
            }
            let began = Instant::now();
            if !self.is_behind {
                self.save();
                self.sources.mark_exported();
                self.metrics.set_clusters(&self.sources, true);
                self.refresh_index().await;
            } else if began >= next_write {
                let pause = match self.write_revision().await {
                    Ok(revision) => {
                        let level = match last_error.clear() {
                            true => log::Level::Info,
                            false => log::Level::Debug,
                        };
                        log::log!(level, "wrote revision {revision} in {:?}", began.elapsed());
                        began.elapsed().clamp(MIN_PAUSE, MAX_PAUSE)
                    }
                    Err(why) => {
                        last_error.report(format!("the last revision stays in force: {why:#}"));
                        RETRY
                    }
                };
                next_write = Instant::now() + pause;
            }
        }
    }

    /// Waits for updates until `deadline`, and applies those of every cluster.
    async fn receive(&mut self, deadline: Instant) {
        // A constant stream of updates must not delay a signal or the watchdog.
        tokio::task::yield_now().await;
        let _ = timeout_at(deadline, self.has_updates.notified()).await;
        let mut too_large = Vec::new();
        for (name, live) in &mut self.sources.live {
            self.is_behind |= live.receive();
            if let Err(why) = check_cluster_size(live.cache.bytes()) {
                too_large.push((name.clone(), why));
            }
        }
        for (name, why) in too_large {
            self.sources.reject(&name, &why);
            self.is_behind = true;
        }
    }

    fn save(&mut self) {
        self.sources.live.values_mut().for_each(|live| live.save());
    }

    async fn write_revision(&mut self) -> Result<Name> {
        let written = self.write_with_rollback().await;
        if written.is_ok() {
            (self.is_behind, self.has_written) = (false, true);
            self.sources.mark_exported();
        }
        self.metrics.set_clusters(&self.sources, written.is_ok());
        let policy = written?;
        self.metrics.set_notices(&policy, &self.sources);
        self.log_new_notices(&policy);
        Ok(policy.revision().into())
    }

    /// Writes and publishes a revision, without the changes of any cluster that makes it fail.
    async fn write_with_rollback(&mut self) -> Result<Policy> {
        let mut rolled_back = None;
        loop {
            let document = self.lower()?;
            self.save();
            let why = match self.write(document) {
                Ok(policy) => match (self.publish)().await {
                    Err(why) if !self.is_fleet_full && self.sources.suspect().is_some() => why,
                    published => {
                        self.is_fleet_full = published.is_err();
                        if let Some(name) = rolled_back {
                            self.sources.mark_culprit(&name);
                        }
                        return Ok(policy);
                    }
                },
                Err(why) if may_be_caused_by_a_cluster(&why) => why.into(),
                Err(why) => return Err(why.into()),
            };
            let Some(suspect) = self.sources.suspect() else {
                return Err(why);
            };
            self.sources.reject(&suspect, &why);
            rolled_back = Some(suspect);
        }
    }

    /// Lowers all clusters, after rejecting the live ones that have no pod range.
    fn lower(&mut self) -> Result<Document> {
        loop {
            let document = self.sources.lower();
            let complete = (self.sources.live.iter()).filter(|(_, live)| live.cache.is_complete());
            let failures = complete.filter_map(|(name, live)| {
                let own = self.sources.own_pod_ranges(live);
                Some((
                    name.clone(),
                    pod_ranges::check(&document, name, &own).err()?,
                ))
            });
            let mut failures: Vec<_> = failures.collect();
            if failures.is_empty() {
                return Ok(document);
            }
            // One cluster must not stop the export for the others. If none is usable, say so at once.
            if !self.has_written && failures.len() == document.clusters.len() {
                let (name, why) = failures.swap_remove(0);
                return Err(why).context(name);
            }
            for (name, why) in &failures {
                self.sources.reject(name, why);
            }
        }
    }

    /// Tells the daemon that a policy that has not changed is still current.
    async fn refresh_index(&mut self) {
        let mut live = self.sources.live.values();
        if live.any(|live| live.is_newer_than(live.confirmed_in_index)) {
            self.set_confirmations();
            match self.folder.write_index() {
                // The publisher logs its own errors.
                Ok(()) => _ = (self.publish)().await,
                // Writing the whole revision either repairs the folder or reports the error.
                Err(_) => self.is_behind = true,
            }
        }
    }

    fn set_confirmations(&mut self) {
        let entries = self.sources.live.values_mut().filter_map(|live| {
            live.confirmed_in_index = live.cache.confirmed();
            live.cache.index_entry(&live.config)
        });
        self.folder.set_live(entries.collect());
    }

    fn write(&mut self, document: Document) -> Result<Policy, picket_model::Error> {
        self.set_confirmations();
        let written = self.folder.write(document);
        self.metrics.count_write(written.is_ok());
        written
    }

    fn log_new_notices(&mut self, policy: &Policy) {
        let notices: BTreeSet<Notice> = policy.notices().cloned().collect();
        let mut new = notices.difference(&self.notices);
        for notice in new.by_ref().take(MAX_NOTICES_LOGGED) {
            log::warn!("{notice}");
        }
        if let more @ 1.. = new.count() {
            log::warn!("and {more} more notices, which `picket check` lists");
        }
        self.notices = notices;
    }
}

/// A cluster can make a policy invalid or too large. It cannot cause other I/O errors.
fn may_be_caused_by_a_cluster(error: &picket_model::Error) -> bool {
    match error {
        picket_model::Error::Io { cause, .. } => matches!(
            cause.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge
        ),
        _ => true,
    }
}
