//! The loop that loads, compiles and publishes each revision.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use picket_control::reports::{ClusterStatus, HoldRequest, RevisionCause};
use picket_engine::settings::Mode;
use picket_model::{Ruleset, Timestamp};
use picket_policy::{Compiler, Snapshot};
use picket_xdp::Sleeper;

use super::archive::Archive;
use super::hold::Hold;
use super::load::{FAST_POLL, combine, compile, compile_first, read_first};
use super::report::{log_loaded, log_mode, log_staleness};
use super::source::{LoadedPolicy, Source};
use super::state_writer::InForce;
use crate::clock::{Clock, unix_time};
use crate::config::Reread;
use crate::shared::{ActivePolicy, BlockStore, Freshness, ReloadCommand, SharedPolicy, Summary};
use crate::{Config, Error, Requests, notify};

/// How often to check the policy when inotify reports nothing.
const POLL: Duration = Duration::from_millis(400);
/// The pause after an inotify event, so that one check covers a whole burst.
const DEBOUNCE: Duration = Duration::from_millis(3);
/// How often to retry a refused policy that has not changed, since the cause may lie elsewhere.
const RETRY: Duration = Duration::from_secs(5);

pub struct Reloader {
    source: Source,
    compiler: Compiler,
    published: Arc<SharedPolicy>,
    archive: Arc<Archive>,
    /// The last policy that was accepted, as it was read.
    loaded: LoadedPolicy,
    in_force: InForce,
    last_refusal: Instant,
    /// A load is due, and waits for a writer.
    waiting: bool,
    clock: Clock,
    /// The live clusters at the last check.
    clusters: Vec<ClusterStatus>,
}

impl Reloader {
    /// Loads the policy on disk, or failing that the last good one. `None` if asked to stop first.
    pub fn start(
        config: &Config,
        workers: usize,
        clock: Clock,
        requests: &Requests,
    ) -> Result<Option<Self>, Error> {
        let (mut source, mut compiler) =
            (Source::new(&config.policy), Compiler::new(config.sides()));
        let archive = Archive::open(config.state_dir(), &config.runtime_dir)
            .map_err(Error::system("start a thread"))?;
        let blocks =
            BlockStore::open(config.state_dir(), config.state_dir() != config.runtime_dir)?;
        compiler.set_blocks(blocks.list());
        let (began, held) = (Instant::now(), archive.hold()?);
        let Some(read) = read_first(&mut source, requests) else {
            return Ok(None);
        };
        let mut load = |loaded: LoadedPolicy| -> Result<_, Error> {
            let hold = |(rules, terms)| Hold::new(rules, terms, &loaded.policy);
            let held = held.clone().map(hold).transpose()?;
            let snapshot = compile_first(&mut compiler, config, &archive, &loaded, held.as_ref())?;
            Ok((snapshot, loaded, held))
        };
        let ((snapshot, loaded, held), refusal) = match read.and_then(&mut load) {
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
        let summary = Summary::of(
            &snapshot,
            loaded.written,
            began,
            held.as_ref().map(Hold::status),
        );
        log_loaded(&summary, &snapshot, None);
        let live = loaded.policy.live();
        let freshness = Freshness::default().next(live, &snapshot, clock.now(), unix_time());
        let in_force = InForce {
            policy: snapshot
                .unresolved_policy()
                .clone()
                .with_live(live.to_vec()),
            rules: Ruleset::of(snapshot.unresolved_policy()),
            held,
        };
        archive.start_history(in_force.rules.clone());
        let published = SharedPolicy::new(
            ActivePolicy::first(
                snapshot,
                freshness,
                config.settings().enforcement.mode,
                workers,
            ),
            summary,
            blocks,
        );
        let mut reloader = Self {
            source,
            compiler,
            published: Arc::new(published),
            archive: Arc::new(archive),
            loaded,
            in_force,
            last_refusal: began,
            waiting: false,
            clock,
            clusters: Vec::new(),
        };
        match refusal {
            Some(error) => reloader.refuse(&error, true, true),
            None => reloader.notify_status(),
        }
        Ok(Some(reloader))
    }

    pub fn published(&self) -> Arc<SharedPolicy> {
        Arc::clone(&self.published)
    }

    pub fn archive(&self) -> Arc<Archive> {
        Arc::clone(&self.archive)
    }

    /// Starts to save the policy in force. Call it once `runtime_dir` is locked.
    pub fn start_saving(&self) {
        // After a refusal, the policy in force is the saved one, or is already queued.
        if self.published.refusal.load().is_none() {
            self.archive.mark_outdated();
        }
        self.archive.save(self.in_force.clone());
    }

    /// Follows changes until `is_done`, which is asked whenever the requests' doorbell rings.
    /// `on_swap` is called when a new snapshot has been published. `set_bypass` must make the ports
    /// fail as they should in the mode that it is given, before it returns. If it cannot close them,
    /// an audit goes on. A block is applied even then, since it must not wait.
    pub fn follow(
        &mut self,
        requests: &Requests,
        reread: impl Fn() -> Result<Reread, picket_model::Error>,
        mut set_bypass: impl FnMut(Mode) -> Result<(), Error>,
        is_done: impl Fn() -> bool,
        on_swap: impl Fn(),
    ) {
        let mut sleeper = Sleeper::new(&requests.doorbell, self.source.watch.source());
        let mut last_check = Instant::now();
        let mut pause = POLL;
        while !is_done() {
            let (asked, has_events) = (requests.take_reload(), self.source.watch.take_events());
            if asked {
                notify::reloading();
                self.source.watch.assume_closed();
            }
            if asked || has_events || self.waiting || last_check.elapsed() >= pause {
                thread::sleep(DEBOUNCE);
                last_check = Instant::now();
                self.check_expiry(&on_swap);
                self.check(asked, &on_swap);
                self.check_freshness(&on_swap);
                self.published.blocks.retry_saving(RETRY);
            }
            if asked {
                // The policy comes first, so that no flow is cut by rules that have been replaced.
                let reread = reread().map_err(Error::from).and_then(|found| {
                    if found.mode == Mode::Enforce {
                        set_bypass(Mode::Enforce)?;
                    }
                    Ok(found)
                });
                self.reconfigure(reread, &on_swap);
                notify::ready();
            }
            for (command, reply) in self.published.take_commands() {
                // The ports close before the first block is in force, and open after the last.
                // A failure shows in the status.
                let _ = set_bypass(self.published.mode());
                let outcome = self.execute(command, &on_swap);
                let _ = set_bypass(self.published.mode());
                // The client may have disconnected.
                let _ = reply.send(outcome);
            }
            let _ = set_bypass(self.published.mode());
            let busy = self.published.collect() || self.waiting;
            pause = self.pause_after(last_check);
            sleeper.sleep(if busy {
                FAST_POLL
            } else {
                pause.saturating_sub(last_check.elapsed())
            });
        }
    }

    /// When the next border rule or block ends.
    fn next_expiry(&self) -> Option<Timestamp> {
        let rules = self.published.snapshot().next_expiry();
        rules
            .into_iter()
            .chain(self.published.blocks.next_expiry())
            .min()
    }

    /// How long after `last_check` the next check is due.
    fn pause_after(&self, last_check: Instant) -> Duration {
        let Some(Timestamp(expiry)) = self.next_expiry() else {
            return POLL;
        };
        let left = Duration::from_secs(expiry).saturating_sub(unix_time());
        (left.saturating_add(last_check.elapsed())).clamp(FAST_POLL, POLL)
    }

    fn check_expiry(&mut self, on_swap: impl Fn()) {
        let now = Timestamp::now();
        if self.next_expiry().is_none_or(|time| time > now) {
            return;
        }
        if let Some(time) = self
            .published
            .snapshot()
            .next_expiry()
            .filter(|it| *it <= now)
        {
            log::info!("a border rule expired at {time}");
        }
        self.published.blocks.expire(now);
        if let Err(error) = self.recompile(self.published.mode(), on_swap) {
            log::error!("cannot remove what has expired: {error}");
        }
    }

    /// Applies the enforcement mode that the configuration file has now.
    fn reconfigure(&mut self, reread: Result<Reread, Error>, on_swap: impl Fn()) {
        let applied = reread.and_then(|found| {
            if found.mode != self.published.mode() {
                self.compiler.reevaluate_all_flows();
                self.recompile(found.mode, on_swap)?;
                log_mode(found.mode);
            }
            Ok(found.needs_restart)
        });
        let problem = match applied {
            Ok(needs_restart) => needs_restart.then(|| {
                "the configuration file has changes that need a restart; SIGHUP applies only \
                 `mode` under [enforcement]"
                    .into()
            }),
            Err(error) => Some(format!("the mode stays {}: {error}", self.published.mode())),
        };
        problem.iter().for_each(|problem| log::error!("{problem}"));
        self.published.config_problem.store(problem.map(Arc::new));
    }

    /// Compiles the policy in force again, with the current blocks and time. It reads no file.
    fn recompile(&mut self, mode: Mode, on_swap: impl Fn()) -> Result<(), Error> {
        self.compiler.set_blocks(self.published.blocks.list());
        let (began, held) = (Instant::now(), self.in_force.held.as_ref());
        let snapshot = compile(&mut self.compiler, &self.loaded, held)?;
        let freshness = self.freshness(&self.loaded, &snapshot);
        self.published.swap_in_mode(snapshot, freshness, mode);
        on_swap();
        self.summarise(began);
        Ok(())
    }

    fn check(&mut self, asked: bool, on_swap: impl Fn()) {
        self.source.watch.follow();
        let has_changed = asked || self.waiting || self.source.has_changed();
        let is_failing = self.published.refusal.load().is_some();
        if !(has_changed || is_failing && self.last_refusal.elapsed() >= RETRY) {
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
            Ok(Some(loaded)) if loaded.policy.revision() == self.loaded.policy.revision() => {
                if asked || is_failing {
                    log::info!("the policy on disk is the one last accepted");
                }
                self.confirm(loaded, began);
                self.accept();
            }
            Ok(Some(loaded)) => {
                let held = self.in_force.held.as_ref();
                let held = held.map(|it| it.following(&loaded.policy)).transpose();
                let apply = |held| self.apply(loaded, held, RevisionCause::Policy, began, on_swap);
                match held.map_err(Error::from).and_then(apply) {
                    Ok(()) => {
                        self.accept();
                        self.published.applied.fetch_add(1, Relaxed);
                    }
                    Err(error) => self.refuse(&error, has_changed, asked),
                }
            }
            Err(error) => self.refuse(&error.into(), has_changed, asked),
        }
        // The load consumed the inotify events of any change made during it.
        self.waiting = self.source.has_changed();
    }

    /// Takes another reading of the revision that is in force.
    fn confirm(&mut self, loaded: LoadedPolicy, began: Instant) {
        if loaded.policy.live() == self.loaded.policy.live() {
            self.loaded = loaded;
            return self.summarise(began);
        }
        // Only the live clusters' stamps are new, so the policy's own age goes on counting.
        let live = loaded.policy.live().to_vec();
        self.in_force.policy = self.in_force.policy.clone().with_live(live);
        self.loaded.policy = loaded.policy;
        self.archive.save(self.in_force.clone());
    }

    fn freshness(&self, loaded: &LoadedPolicy, snapshot: &Snapshot) -> Freshness {
        let current = &self.published.active.load().freshness;
        current.next(
            loaded.policy.live(),
            snapshot,
            self.clock.now(),
            unix_time(),
        )
    }

    /// Publishes new stamps, or the effect of a jump of the wall clock. Only a policy that was
    /// accepted counts: the stamps of a refused one say nothing about the pods in force.
    fn check_freshness(&mut self, on_swap: impl Fn()) {
        let snapshot = self.published.snapshot();
        let freshness = self.freshness(&self.loaded, &snapshot);
        if !freshness.is_close_to(&self.published.active.load().freshness) {
            self.published.swap(snapshot, freshness);
            on_swap();
        }
        let clusters = self.published.live_clusters(self.clock.now());
        log_staleness(&self.clusters, &clusters);
        self.clusters = clusters;
    }

    /// Puts `loaded` in force, with the `held` rules if there are any. On an error nothing changes.
    fn apply(
        &mut self,
        loaded: LoadedPolicy,
        held: Option<Hold>,
        cause: RevisionCause,
        began: Instant,
        on_swap: impl Fn(),
    ) -> Result<(), Error> {
        let snapshot = compile(&mut self.compiler, &loaded, held.as_ref())?;
        let earlier = self.published.snapshot();
        self.archive.mark_outdated();
        self.published
            .swap(snapshot.clone(), self.freshness(&loaded, &snapshot));
        on_swap();
        (self.loaded, self.in_force.held) = (loaded, held);
        self.summarise(began);
        log_loaded(&self.published.summary.load(), &snapshot, Some(&earlier));

        let in_force = &mut self.in_force;
        in_force.policy = snapshot
            .unresolved_policy()
            .clone()
            .with_live(self.loaded.policy.live().to_vec());
        in_force.rules = Ruleset::of(&in_force.policy);
        self.archive.record(in_force.rules.clone(), cause);
        self.archive.save(in_force.clone());
        Ok(())
    }

    fn execute(&mut self, command: ReloadCommand, on_swap: impl Fn()) -> Result<(), String> {
        match command {
            ReloadCommand::ApplyBlocks => {
                let applied = self.recompile(self.published.mode(), on_swap);
                self.published.blocks.save();
                applied.map_err(|error| format!("the blocks are not in force: {error}"))
            }
            ReloadCommand::Hold(request) => self.hold(&request, on_swap),
            ReloadCommand::PreviewHold(request, reply) => {
                let held = self.hold_after(&request)?;
                let policy = combine(&self.loaded, held.as_ref()).map_err(|it| it.to_string())?;
                // The client may have disconnected.
                let _ = reply.send((policy, held.as_ref().map(Hold::status)));
                Ok(())
            }
        }
    }

    fn hold_after(&self, request: &HoldRequest) -> Result<Option<Hold>, String> {
        let (current, find) = (self.in_force.held.as_ref(), || self.archive.find(request));
        Hold::after(current, request, &self.loaded.policy, find)
    }

    fn hold(&mut self, request: &HoldRequest, on_swap: impl Fn()) -> Result<(), String> {
        let held = self.hold_after(request)?;
        let cause = match request.release {
            true => RevisionCause::Release,
            false => RevisionCause::Rollback,
        };
        let applied = self.apply(self.loaded.clone(), held, cause, Instant::now(), on_swap);
        applied.map_err(|error| format!("nothing has changed: {error}"))?;
        self.notify_status();
        let unsaved = |error| format!("done, but a restart may undo it until it is saved: {error}");
        self.archive.flush().map(drop).map_err(unsaved)
    }

    fn summarise(&self, began: Instant) {
        let hold = self.in_force.held.as_ref().map(Hold::status);
        let summary = Summary::of(&self.published.snapshot(), self.loaded.written, began, hold);
        self.published.summary.store(Arc::new(summary));
    }

    fn accept(&self) {
        if self.published.refusal.swap(None).is_some() {
            self.notify_status();
        }
    }

    fn refuse(&mut self, error: &Error, has_changed: bool, asked: bool) {
        let message = Arc::new(error.to_string());
        let last = self.published.refusal.swap(Some(message.clone()));
        if asked || last.as_ref() != Some(&message) {
            log::error!("keeping the last good policy: {message}");
            self.notify_status();
        }
        self.last_refusal = Instant::now();
        self.published
            .refused
            .fetch_add(has_changed.into(), Relaxed);
    }

    fn notify_status(&self) {
        notify::status(
            match (&*self.published.refusal.load(), &self.in_force.held) {
                (Some(_), _) => "on the last good policy: the one on disk is refused",
                (None, Some(_)) => "holding earlier rules after a rollback",
                (None, None) => "following the policy on disk",
            },
        );
    }
}
