//! Keeping the workers' policy in step with the one on disk.
//!
//! All of it runs on the control thread. A worker only swaps its reference to a snapshot, and
//! never holds the last one: a replaced snapshot is kept until every worker has let go of it.
//! Whatever goes wrong with a new policy, the last good one stays in force. After a rollback, the
//! policy on disk supplies only the inventory.

mod archive;
mod hits;
mod lease;
mod published;
mod source;
mod watch;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{mem, thread};

use picket_model::Ruleset;
use picket_policy::{Compiler, Snapshot};
use picket_xdp::Sleeper;

use self::archive::{Archive, Deposit};
pub use self::hits::Edition;
use self::published::Summary;
pub use self::published::{Published, Wish};
use self::source::{Offer, Source};
use crate::{Config, Error, Requests, lock, notify};

/// How often to look when inotify says nothing.
const POLL: Duration = Duration::from_millis(400);
/// How often to look while waiting for a writer to close the file, or a worker to drop a snapshot.
const SOON: Duration = Duration::from_millis(20);
/// The pause after an event, which lets one look cover a whole burst.
const SETTLE: Duration = Duration::from_millis(3);
/// How often to try a policy that failed and has not changed: the cause may lie elsewhere.
const RETRY: Duration = Duration::from_secs(5);

pub struct Reloader {
    source: Source,
    compiler: Compiler,
    published: Arc<Published>,
    /// The last policy that was accepted, as it was read.
    offer: Offer,
    held: Option<Ruleset>,
    in_force: Deposit,
    last_refusal: Instant,
    /// A load is due, and waits for a writer.
    waiting: bool,
}

fn compile(
    compiler: &mut Compiler,
    offer: &Offer,
    held: Option<&Ruleset>,
) -> Result<Arc<Snapshot>, Error> {
    Ok(match held {
        Some(rules) => compiler.compile(&rules.over(&offer.policy)?)?,
        None => compiler.compile(&offer.policy)?,
    })
}

/// `None` if asked to stop while waiting for the policy's writer.
fn read_first(source: &mut Source, requests: &Requests) -> Option<Result<Offer, Error>> {
    if source.watch.is_being_written() {
        let path = source.path.display();
        log::warn!("{path} is open for writing; waiting until it is closed");
    }
    while !requests.is_stopping() {
        match source.read().transpose() {
            Some(read) => return Some(read.map_err(Error::from)),
            None => thread::sleep(SOON),
        }
    }
    None
}

impl Reloader {
    /// Loads the policy on disk, or failing that the last good one. `None` if asked to stop first.
    pub fn start(
        config: &Config,
        workers: usize,
        requests: &Requests,
    ) -> Result<Option<Self>, Error> {
        let (mut source, mut compiler) =
            (Source::new(&config.policy), Compiler::new(config.sides()));
        let archive = Archive::open(config.state_dir()).map_err(Error::system("start a thread"))?;
        let (began, held) = (Instant::now(), archive.held_rules()?);
        let Some(read) = read_first(&mut source, requests) else {
            return Ok(None);
        };
        let mut load = |offer: Offer| -> Result<_, Error> {
            Ok((compile(&mut compiler, &offer, held.as_ref())?, offer))
        };
        let ((snapshot, offer), refusal) = match read.and_then(&mut load) {
            Ok(loaded) => (loaded, None),
            Err(error) => {
                let kept = archive.last_good().map_err(Error::from);
                let loaded = kept.and_then(|kept| kept.map(load).transpose());
                let unusable = |why: &Error| log::warn!("the last good policy is unusable: {why}");
                match loaded.inspect_err(unusable) {
                    Ok(Some(loaded)) => (loaded, Some(error)),
                    _ => return Err(error),
                }
            }
        };
        let summary = Summary::of(&snapshot, offer.written, began, held.is_some());
        announce(&summary, &snapshot, None);
        let in_force = Deposit {
            policy: snapshot.policy().clone(),
            rules: Ruleset::of(snapshot.policy()),
            previous: None,
        };
        let published = Published::new(Edition::first(snapshot, workers), summary, archive);
        let mut reloader = Self {
            source,
            compiler,
            published: Arc::new(published),
            offer,
            held,
            in_force,
            last_refusal: began,
            waiting: false,
        };
        match refusal {
            Some(error) => reloader.refuse(&error, true, true),
            None => reloader.tell_systemd(),
        }
        Ok(Some(reloader))
    }

    pub fn published(&self) -> Arc<Published> {
        Arc::clone(&self.published)
    }

    /// Makes the policy in force the last good one.
    pub fn keep(&self) {
        self.published.archive.keep(self.in_force.clone());
    }

    /// Follows changes until `is_done`, which is asked whenever the requests' doorbell rings.
    /// `on_swap` is called when a new snapshot has been published.
    pub fn follow(&mut self, requests: &Requests, is_done: impl Fn() -> bool, on_swap: impl Fn()) {
        let mut sleeper = Sleeper::new(&requests.doorbell, self.source.watch.source());
        let mut last_look = Instant::now();
        while !is_done() {
            let (asked, stirred) = (requests.take_reload(), self.source.watch.take_events());
            if asked {
                notify::reloading();
                self.source.watch.assume_closed();
            }
            if asked || stirred || self.waiting || last_look.elapsed() >= POLL {
                thread::sleep(SETTLE);
                last_look = Instant::now();
                self.look(asked, &on_swap);
            }
            if asked {
                notify::ready();
            }
            let petitions = mem::take(&mut *lock(&self.published.petitions));
            for (wish, answer) in petitions {
                // The petitioner may have left.
                let _ = answer.send(self.grant(wish, &on_swap));
            }
            let busy = self.published.collect() || self.waiting;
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
        let is_failing = self.published.refusal.load().is_some();
        if !(is_news || is_failing && self.last_refusal.elapsed() >= RETRY) {
            return;
        }
        let began = Instant::now();
        match self.source.read() {
            Ok(None) => {
                if !self.waiting {
                    log::info!("the policy is open for writing; waiting until it is closed");
                }
                return self.waiting = true;
            }
            Ok(Some(offer)) if offer.policy.revision() == self.offer.policy.revision() => {
                if asked || is_failing {
                    log::info!("the policy on disk is the one last accepted");
                }
                self.offer = offer;
                self.summarise(began);
                self.accept();
            }
            Ok(Some(offer)) => match self.apply(offer, self.held.clone(), began, on_swap) {
                Ok(()) => {
                    self.accept();
                    self.published.applied.fetch_add(1, Relaxed);
                }
                Err(error) => self.refuse(&error, is_news, asked),
            },
            Err(error) => self.refuse(&error.into(), is_news, asked),
        }
        // The load took the events of any change that came during it.
        self.waiting = self.source.has_changed();
    }

    /// Puts `offer` in force, with the `held` rules if there are any, or else changes nothing.
    fn apply(
        &mut self,
        offer: Offer,
        held: Option<Ruleset>,
        began: Instant,
        on_swap: impl Fn(),
    ) -> Result<(), Error> {
        let snapshot = compile(&mut self.compiler, &offer, held.as_ref())?;
        let earlier = self.published.snapshot();
        self.published.swap(snapshot.clone());
        on_swap();
        (self.offer, self.held) = (offer, held);
        self.summarise(began);
        announce(&self.published.summary.load(), &snapshot, Some(&earlier));

        let in_force = &mut self.in_force;
        in_force.policy = snapshot.policy().clone();
        let replaced = mem::replace(&mut in_force.rules, Ruleset::of(&in_force.policy));
        if !replaced.is_like(&in_force.rules) {
            in_force.previous = Some(replaced);
        }
        self.keep();
        Ok(())
    }

    fn grant(&mut self, wish: Wish, on_swap: impl Fn()) -> Result<(), String> {
        let published = self.published();
        let archive = &published.archive;
        let held = match (wish, &self.held, &self.in_force.previous) {
            (Wish::Rollback, Some(_), _) | (Wish::Release, None, _) => return Ok(()),
            (Wish::Release, Some(_), _) => None,
            (Wish::Rollback, None, Some(previous)) => Some(previous.clone()),
            (Wish::Rollback, None, None) => {
                let kept = archive
                    .previous_rules()
                    .map_err(|error| error.to_string())?;
                Some(kept.ok_or("there are no previous rules: these are the first")?)
            }
        };
        let applied = self.apply(self.offer.clone(), held, Instant::now(), on_swap);
        applied.map_err(|error| format!("nothing has changed: {error}"))?;
        self.tell_systemd();
        let stored = match &self.held {
            Some(rules) => archive.hold(rules),
            None => archive.release(),
        };
        (stored.and_then(|()| archive.flush()).map(drop))
            .map_err(|error| format!("done, but a restart may undo it: {error}"))
    }

    fn summarise(&self, began: Instant) {
        let (snapshot, is_held) = (self.published.snapshot(), self.held.is_some());
        let summary = Summary::of(&snapshot, self.offer.written, began, is_held);
        self.published.summary.store(Arc::new(summary));
    }

    fn accept(&self) {
        if self.published.refusal.swap(None).is_some() {
            self.tell_systemd();
        }
    }

    fn refuse(&mut self, error: &Error, is_news: bool, asked: bool) {
        let message = Arc::new(error.to_string());
        let last = self.published.refusal.swap(Some(message.clone()));
        if asked || last.as_ref() != Some(&message) {
            log::error!("keeping the last good policy: {message}");
            self.tell_systemd();
        }
        self.last_refusal = Instant::now();
        self.published.refused.fetch_add(is_news.into(), Relaxed);
    }

    fn tell_systemd(&self) {
        notify::status(match (&*self.published.refusal.load(), &self.held) {
            (Some(_), _) => "on the last good policy: the one on disk is refused",
            (None, Some(_)) => "holding the previous rules after a rollback",
            (None, None) => "following the policy on disk",
        });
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
    let held = match summary.is_held {
        true => " (held until `picket rollback --release`)",
        false => "",
    };
    log::info!(
        "policy {revision} loaded in {millis} ms; rules: {rules}{held}, endpoints: {endpoints}"
    );
    for cluster in snapshot.sideless_clusters() {
        if earlier.is_none_or(|earlier| earlier.sideless_clusters().all(|known| known != cluster)) {
            log::warn!(
                "cluster {cluster} is behind no port, so frames from its addresses are dropped \
                 as spoofed; add it to a port's `cluster` if it is"
            );
        }
    }
}
