//! Keeping the workers' policy in step with the one on disk.
//!
//! All of it runs on the control thread. A worker only swaps its reference to a snapshot, and
//! never holds the last one: a replaced snapshot is kept here until every worker has let go of it.
//! Whatever goes wrong with a new policy, the last good one stays in force.

mod lease;
mod watch;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use picket_model::store::{INDEX, Reader};
use picket_policy::{Compiler, Sides, Snapshot};
use picket_xdp::Sleeper;

use self::watch::{Fingerprint, Watch};
use crate::{Error, Requests};

/// How often to look when inotify says nothing.
const POLL: Duration = Duration::from_millis(400);
/// How often to look while waiting for a writer to close the file, or a worker to drop a snapshot.
const SOON: Duration = Duration::from_millis(20);
/// The pause after an event, which lets one look cover a whole burst.
const SETTLE: Duration = Duration::from_millis(3);
/// How often to try a policy that failed and has not changed: the cause may lie elsewhere.
const RETRY: Duration = Duration::from_secs(5);

/// The policy in force, and how reloading goes.
pub struct Published {
    pub snapshot: ArcSwap<Snapshot>,
    pub summary: ArcSwap<Summary>,
    pub applied: AtomicU64,
    pub refused: AtomicU64,
    /// What is on disk was refused.
    pub failing: AtomicBool,
}

/// The policy in force, in brief.
pub struct Summary {
    pub revision: String,
    pub rules: usize,
    pub endpoints: usize,
    pub written: SystemTime,
    pub load_time: Duration,
}

impl Summary {
    fn of(snapshot: &Snapshot, path: &Path, began: Instant) -> Self {
        let file = fs::metadata(path.join(INDEX)).or_else(|_| fs::metadata(path));
        let documents = || snapshot.policy().parts().iter().map(|part| &part.document);
        Self {
            revision: snapshot.policy().revision().into(),
            rules: documents().map(|document| document.rules.len()).sum(),
            endpoints: documents().map(|document| document.endpoints.len()).sum(),
            written: file
                .and_then(|file| file.modified())
                .unwrap_or_else(|_| SystemTime::now()),
            load_time: began.elapsed(),
        }
    }
}

/// Reads and compiles the policy, and remembers what it last saw.
struct Source {
    path: PathBuf,
    watch: Watch,
    reader: Reader,
    compiler: Compiler,
    seen: Fingerprint,
}

enum Load {
    Compiled(Arc<Snapshot>),
    SameRevision,
    /// A writer has the file open, or wrote while it was being read.
    Unfinished,
}

impl Source {
    fn load(&mut self, in_force: Option<&str>) -> Result<Load, Error> {
        if self.watch.is_being_written() {
            return Ok(Load::Unfinished);
        }
        let before = Fingerprint::of(&self.path);
        let policy = self.reader.read(&self.path);
        // An export's digests tell the reader whether it got one whole revision; a file has none.
        self.watch.take_events();
        if self.watch.is_being_written()
            || self.path.is_file() && Fingerprint::of(&self.path) != before
        {
            return Ok(Load::Unfinished);
        }
        self.seen = before;
        let policy = policy?;
        if in_force == Some(policy.revision()) {
            return Ok(Load::SameRevision);
        }
        if policy.endpoints().any(|endpoint| endpoint.stand_in) {
            let message = "has stand-in pods with made-up addresses, so it cannot judge real traffic: \
                           export from the clusters' running Pods";
            return Err(picket_model::Error::invalid(&self.path, message).into());
        }
        Ok(Load::Compiled(self.compiler.compile(&policy)?))
    }

    fn has_changed(&self) -> bool {
        Fingerprint::of(&self.path) != self.seen
    }
}

pub struct Reloader {
    source: Source,
    published: Arc<Published>,
    retired: Vec<Arc<Snapshot>>,
    /// The last refusal's message and time, until a policy is accepted.
    failure: Option<(String, Instant)>,
    /// A load is due, and waits for a writer.
    waiting: bool,
}

impl Reloader {
    /// Loads the first policy. `None` if asked to stop while waiting for its writer.
    pub fn start(path: &Path, sides: Sides, requests: &Requests) -> Result<Option<Self>, Error> {
        let mut source = Source {
            path: path.into(),
            watch: Watch::new(path),
            reader: Reader::default(),
            compiler: Compiler::new(sides),
            seen: Fingerprint::default(),
        };
        if source.watch.is_being_written() {
            log::warn!(
                "{} is open for writing; waiting until it is closed",
                path.display()
            );
        }
        while !requests.is_stopping() {
            let began = Instant::now();
            let Load::Compiled(snapshot) = source.load(None)? else {
                thread::sleep(SOON);
                continue;
            };
            let summary = Summary::of(&snapshot, path, began);
            announce(&summary, &snapshot, None);
            let published = Arc::new(Published {
                snapshot: ArcSwap::new(snapshot),
                summary: ArcSwap::from_pointee(summary),
                applied: AtomicU64::new(0),
                refused: AtomicU64::new(0),
                failing: AtomicBool::new(false),
            });
            return Ok(Some(Self {
                source,
                published,
                retired: Vec::new(),
                failure: None,
                waiting: false,
            }));
        }
        Ok(None)
    }

    pub fn published(&self) -> Arc<Published> {
        Arc::clone(&self.published)
    }

    /// Follows changes until `is_done`, which is asked whenever the requests' doorbell rings.
    /// `on_swap` is called when a new snapshot has been published.
    pub fn follow(&mut self, requests: &Requests, is_done: impl Fn() -> bool, on_swap: impl Fn()) {
        let mut sleeper = Sleeper::new(&requests.doorbell, self.source.watch.source());
        let mut last_look = Instant::now();
        while !is_done() {
            let (asked, stirred) = (requests.take_reload(), self.source.watch.take_events());
            if asked {
                self.source.watch.assume_closed();
            }
            if asked || stirred || self.waiting || last_look.elapsed() >= POLL {
                thread::sleep(SETTLE);
                last_look = Instant::now();
                self.look(asked, &on_swap);
            }
            self.retired
                .retain(|snapshot| Arc::strong_count(snapshot) > 1);
            let busy = self.waiting || !self.retired.is_empty();
            sleeper.sleep(if busy {
                SOON
            } else {
                POLL.saturating_sub(last_look.elapsed())
            });
        }
    }

    fn look(&mut self, asked: bool, on_swap: impl Fn()) {
        self.source.watch.follow();
        let is_news = asked || self.waiting || self.source.has_changed();
        let retry = self
            .failure
            .as_ref()
            .is_some_and(|(_, when)| when.elapsed() >= RETRY);
        if !is_news && !retry {
            return;
        }
        let began = Instant::now();
        let in_force = self.published.snapshot.load_full();
        match self.source.load(Some(in_force.policy().revision())) {
            Ok(Load::Unfinished) => {
                if !self.waiting {
                    log::info!("the policy is open for writing; waiting until it is closed");
                }
                return self.waiting = true;
            }
            Ok(Load::SameRevision) => {
                if asked || self.failure.is_some() {
                    log::info!("the policy on disk is the one in force");
                }
                self.accept(Summary::of(&in_force, &self.source.path, began));
            }
            Ok(Load::Compiled(snapshot)) => {
                self.published.snapshot.store(Arc::clone(&snapshot));
                on_swap();
                let summary = Summary::of(&snapshot, &self.source.path, began);
                announce(&summary, &snapshot, Some(&in_force));
                self.retired.push(in_force);
                self.accept(summary);
                self.published.applied.fetch_add(1, Relaxed);
            }
            Err(error) => self.refuse(&error, is_news, asked),
        }
        // The load took the events of any change that came during it.
        self.waiting = self.source.has_changed();
    }

    fn accept(&mut self, summary: Summary) {
        self.failure = None;
        self.published.summary.store(Arc::new(summary));
        self.published.failing.store(false, Relaxed);
    }

    fn refuse(&mut self, error: &Error, is_news: bool, asked: bool) {
        let message = error.to_string();
        if asked
            || self
                .failure
                .as_ref()
                .is_none_or(|(last, _)| *last != message)
        {
            log::error!("keeping the last good policy: {message}");
        }
        self.failure = Some((message, Instant::now()));
        self.published.failing.store(true, Relaxed);
        self.published.refused.fetch_add(is_news.into(), Relaxed);
    }
}

fn announce(summary: &Summary, snapshot: &Snapshot, earlier: Option<&Snapshot>) {
    let Summary {
        revision,
        rules,
        endpoints,
        load_time,
        ..
    } = summary;
    let millis = load_time.as_millis();
    log::info!("policy {revision} loaded in {millis} ms; rules: {rules}, endpoints: {endpoints}");
    for cluster in snapshot.sideless_clusters() {
        if earlier.is_none_or(|earlier| earlier.sideless_clusters().all(|known| known != cluster)) {
            log::warn!(
                "cluster {cluster} is behind no port, so frames from its addresses are dropped \
                 as spoofed; add it to a port's `cluster` if it is"
            );
        }
    }
}
