//! Turns the clusters' news into revisions of the policy folder.
//!
//! It runs on a thread of its own and owns all state. Whatever arrives while one revision is being
//! written goes into the next, so a busy cluster makes revisions larger, not later.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use picket_export::{ClusterConfig, Config, Inventories, NoticeKind};
use picket_model::{Document, Name, Notice, Policy, store};
use picket_service::service;
use picket_service::trouble::Trouble;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout_at};

use super::files::{self, Files};
use super::journal::Journal;
use super::metrics::Metrics;
use super::mirror::Mirror;
use super::unseen;
use crate::clock;
use crate::follow::News;

/// How long the first revision waits for a cluster of which nothing is known. Closing it off at
/// once would cut the connections that the folder's present policy allows.
const FIRST_WAIT: Duration = Duration::from_secs(30);
/// The pause after a revision is as long as writing it took, within these bounds.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_secs(1);
/// How often the state of a quiet cluster is stamped as still current.
const STAMP_INTERVAL: Duration = Duration::from_secs(60);
const MAX_NOTICES_LOGGED: usize = 20;

struct Live {
    mirror: Mirror,
    journal: Journal,
    /// Whether we have its state, or have failed to get it.
    settled: bool,
    unsaved: bool,
    saved_at: Instant,
    trouble: Trouble,
}

pub struct Publisher {
    config: Config,
    files: Vec<Files>,
    /// Holds the clusters from files. A live cluster's inventory is lent to it for each revision.
    inventories: Inventories,
    live: BTreeMap<Name, Live>,
    writer: store::Writer,
    metrics: Arc<Metrics>,
    /// Whether the folder may be out of date.
    stale: bool,
    notices: BTreeSet<Notice>,
}

impl Publisher {
    pub fn new(config: Config, files: Vec<Files>, out: &Path, metrics: Arc<Metrics>) -> Self {
        Self {
            inventories: inventories_of(&files, &config),
            config,
            files,
            live: BTreeMap::new(),
            writer: store::Writer::new(out),
            metrics,
            stale: true,
            notices: BTreeSet::new(),
        }
    }

    /// Adds a live cluster, in the state that it was last seen in.
    pub fn restore(&mut self, cluster: &ClusterConfig, state: &Path) {
        let (name, journal) = (&cluster.name, Journal::new(state, &cluster.name));
        let (mirror, synced) = Mirror::restore(&journal, cluster).unwrap_or_else(|why| {
            log::warn!("{name}: {why:#}; its last state is lost");
            Default::default()
        });
        self.metrics.vitals(name).last_sync.set(synced);
        let live = Live {
            settled: mirror.is_whole(),
            mirror,
            journal,
            unsaved: false,
            saved_at: Instant::now(),
            trouble: Trouble::default(),
        };
        self.live.insert(name.clone(), live);
    }

    /// Fails only if the first revision cannot be written.
    pub async fn run(
        mut self,
        mut news: Receiver<(Name, News)>,
        on_revision: impl Fn(),
    ) -> Result<()> {
        let deadline = Instant::now() + FIRST_WAIT;
        while self.live.values().any(|live| !live.settled) && self.take(&mut news, deadline).await {
        }
        self.save();
        let revision = self.publish()?;
        log::info!("wrote revision {revision}; watching for changes");
        on_revision();
        service::ready();

        let (mut next_write, mut next_poll) = (Instant::now(), Instant::now());
        let mut trouble = Trouble::default();
        loop {
            let wake = if self.stale {
                next_write.min(next_poll)
            } else {
                next_poll
            };
            self.take(&mut news, wake).await;
            if Instant::now() >= next_poll {
                self.poll_files();
                next_poll = Instant::now() + files::POLL_INTERVAL;
            }
            let began = Instant::now();
            if began < next_write {
                continue;
            }
            self.save();
            if self.stale {
                let pause = match self.publish() {
                    Ok(revision) => {
                        on_revision();
                        let level = if trouble.clear() {
                            log::Level::Info
                        } else {
                            log::Level::Debug
                        };
                        log::log!(level, "wrote revision {revision} in {:?}", began.elapsed());
                        began.elapsed().clamp(MIN_PAUSE, MAX_PAUSE)
                    }
                    Err(why) => {
                        trouble.report(format!("the last revision stays in force: {why:#}"));
                        RETRY
                    }
                };
                next_write = Instant::now() + pause;
            }
        }
    }

    /// Applies the news that is waiting, or the next to come. Returns false at `deadline`.
    async fn take(&mut self, news: &mut Receiver<(Name, News)>, deadline: Instant) -> bool {
        // News that never lets up must not keep a signal, or the watchdog, waiting.
        tokio::task::yield_now().await;
        let (mut batch, limit) = (Vec::new(), news.max_capacity());
        let _ = timeout_at(deadline, news.recv_many(&mut batch, limit)).await;
        for (name, news) in batch {
            if let Some(live) = self.live.get_mut(&name) {
                let changed = live.mirror.apply(news);
                live.settled = true;
                live.unsaved |= changed;
                self.stale |= changed;
            }
        }
        Instant::now() < deadline
    }

    fn poll_files(&mut self) {
        let mut have_changed = false;
        for files in &mut self.files {
            have_changed |= files.poll();
            let vitals = self.metrics.vitals(&files.cluster.name);
            vitals.up.set(files.are_valid.into());
            if files.are_valid {
                vitals.last_sync.set(clock::now());
            }
        }
        if have_changed {
            (self.inventories, self.stale) = (inventories_of(&self.files, &self.config), true);
        }
    }

    fn save(&mut self) {
        for (name, live) in &mut self.live {
            if !live.unsaved && live.saved_at.elapsed() < STAMP_INTERVAL {
                continue;
            }
            (live.unsaved, live.saved_at) = (false, Instant::now());
            let synced = self.metrics.vitals(name).last_sync.get();
            match live.mirror.save(&mut live.journal, synced) {
                Ok(()) => _ = live.trouble.clear(),
                Err(why) => live
                    .trouble
                    .report(format!("{name}: a restart would lose its state: {why:#}")),
            }
        }
    }

    fn publish(&mut self) -> Result<Name> {
        let document = self.lower();
        let written = self.writer.write(document);
        self.metrics.count_write(written.is_ok());
        let policy = written?;
        self.stale = false;
        self.report_notices(&policy);
        Ok(policy.revision().into())
    }

    fn lower(&mut self) -> Document {
        self.swap_inventories();
        let mut document = picket_export::lower(&self.config, &self.inventories);
        self.swap_inventories();
        let is_unseen = |name: &&Name| {
            self.live
                .get(*name)
                .is_some_and(|live| !live.mirror.is_whole())
        };
        for name in self.inventories.keys() {
            self.metrics
                .known
                .with_label_values(&[name])
                .set((!is_unseen(&name)).into());
        }
        let unseen: Vec<&Name> = self.live.keys().filter(is_unseen).collect();
        if !unseen.is_empty() {
            unseen::close_off(&mut document, &unseen);
        }
        document
    }

    /// Lends out, or takes back, the inventories of whole clusters. The others appear empty.
    fn swap_inventories(&mut self) {
        for (name, live) in &mut self.live {
            let slot = self.inventories.entry(name.clone()).or_default();
            if live.mirror.is_whole() {
                std::mem::swap(slot, &mut live.mirror.inventory);
            }
        }
    }

    fn report_notices(&mut self, policy: &Policy) {
        let notices: BTreeSet<Notice> = policy.notices().cloned().collect();
        let mut new = notices.difference(&self.notices);
        new.by_ref()
            .take(MAX_NOTICES_LOGGED)
            .for_each(|notice| log::warn!("{notice}"));
        if let more @ 1.. = new.count() {
            log::warn!("and {more} more notices, which `picket check` lists");
        }
        for kind in NoticeKind::ALL.iter().map(|kind| kind.as_str()) {
            let count = notices.iter().filter(|notice| notice.kind == kind).count();
            self.metrics
                .notices
                .with_label_values(&[kind])
                .set(count as i64);
        }
        self.notices = notices;
    }
}

fn inventories_of(files: &[Files], config: &Config) -> Inventories {
    let copy = |files: &Files| (files.cluster.name.clone(), files.inventory.clone());
    let mut inventories = files.iter().map(copy).collect();
    picket_export::add_stand_ins(config, &mut inventories);
    inventories
}
