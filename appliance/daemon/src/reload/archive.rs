//! Saves the policy in force to `state_dir`, for a restart at which the one on disk is broken.
//!
//! A thread does the writing, so that a slow disk delays no reload. It skips to the latest policy,
//! and retries a failed write until it succeeds.
//!
//! An outdated copy may allow what has since been denied, so it must never be enforced. From just
//! before a change until the copy has caught up, a marker in `runtime_dir` says so. If the write
//! fails, the copy is also removed, since a reboot clears `runtime_dir`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use arc_swap::ArcSwapOption;
use picket_control::reports::{HoldRequest, KeptRevision, RevisionCause};
use picket_model::store::{Listing, Mirror};
use picket_model::{Error, Name, Policy, Ruleset};

use super::history::History;
use super::hold::HoldTerms;
use super::source::LoadedPolicy;
use super::state_dir::{self, HELD_RULES, LAST_GOOD, PREVIEW, RULES};
use super::state_writer::{InForce, StateWriter};
use crate::lock::lock;

/// The marker's name in `runtime_dir`.
const OUTDATED: &str = "last-good-outdated";

/// The least time between two writes, however fast pods come and go.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Queue {
    /// What is to be written, with the value of `changes` that it reflects.
    next: Option<(InForce, u64)>,
    /// How many times the policy in force has changed, and how many of those are saved.
    changes: u64,
    saved: u64,
}

struct Shared {
    folder: PathBuf,
    marker: PathBuf,
    queue: Mutex<Queue>,
    writer: Mutex<StateWriter>,
    history: Mutex<History>,
    preview: Mutex<Mirror>,
    failure: ArcSwapOption<String>,
}

pub struct Archive {
    shared: Arc<Shared>,
    wake: SyncSender<()>,
}

impl Archive {
    /// Writes nothing until [`Archive::save`] is called.
    pub fn open(state_dir: &Path, runtime_dir: &Path) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            folder: state_dir.into(),
            marker: runtime_dir.join(OUTDATED),
            queue: Mutex::default(),
            writer: Mutex::new(StateWriter::new(state_dir)),
            history: Mutex::new(History::new(state_dir)),
            preview: Mutex::new(Mirror::new(state_dir.join(PREVIEW))),
            failure: ArcSwapOption::empty(),
        });
        let ((wake, wakeups), weak) = (mpsc::sync_channel(1), Arc::downgrade(&shared));
        let has_failed = move || weak.upgrade().is_some_and(|shared| shared.flush().is_err());
        let run = move || {
            for () in wakeups {
                loop {
                    let (began, must_retry) = (Instant::now(), has_failed());
                    if !must_retry {
                        break thread::sleep(PAUSE);
                    }
                    // Retrying a large policy must not keep a core busy.
                    thread::sleep(PAUSE.max(began.elapsed() * 4));
                }
            }
        };
        thread::Builder::new().name("archive".into()).spawn(run)?;
        Ok(Self { shared, wake })
    }

    /// Call this before another policy is put in force, and [`Archive::save`] after.
    pub fn mark_outdated(&self) {
        let mut queue = lock(&self.shared.queue);
        queue.changes += 1;
        if File::create(&self.shared.marker).is_err() {
            self.shared.remove_last_good();
        }
    }

    pub fn save(&self, in_force: InForce) {
        let mut queue = lock(&self.shared.queue);
        queue.next = Some((in_force, queue.changes));
        // If the channel is full, the thread will wake anyway.
        let _ = self.wake.try_send(());
    }

    /// Waits until the policy in force is on disk, and returns its folder.
    pub fn flush(&self) -> Result<PathBuf, Error> {
        self.shared.flush()?;
        Ok(self.shared.folder.join(LAST_GOOD))
    }

    /// Why the last write failed, until one succeeds.
    pub fn failure(&self) -> Option<Arc<String>> {
        self.shared.failure.load_full()
    }

    pub fn last_good(&self) -> Result<Option<LoadedPolicy>, Error> {
        let folder = self.shared.folder.join(LAST_GOOD);
        if self.shared.marker.exists() {
            let message = "a later policy was in force and was not saved, so picket does not \
                           enforce an earlier one: repair the policy on disk";
            return Err(Error::invalid(&folder, message));
        }
        Ok(state_dir::read(&folder)?.map(|policy| LoadedPolicy::new(policy, &folder)))
    }

    /// Call this once, with the rules that the daemon starts with.
    pub fn start_history(&self, rules: Ruleset) {
        lock(&self.shared.history).start(rules);
    }

    /// The next [`Archive::save`] writes the revision.
    pub fn record(&self, rules: Ruleset, cause: RevisionCause) {
        lock(&self.shared.history).record(rules, cause);
    }

    pub fn history(&self) -> Vec<KeptRevision> {
        lock(&self.shared.history).list()
    }

    /// The number and rules of the revision that `request` goes back to.
    pub fn find(&self, request: &HoldRequest) -> Result<(u64, Ruleset), String> {
        lock(&self.shared.history).find(request)
    }

    /// Returns the folder and the digest of the export.
    pub fn write_preview(&self, policy: &Policy) -> Result<(PathBuf, Name), Error> {
        let (mut mirror, folder) = (lock(&self.shared.preview), self.shared.folder.join(PREVIEW));
        mirror.copy(policy)?;
        let export = Listing::read(&folder)?.revision;
        Ok((folder, export))
    }

    /// The rules and terms of the hold that the last daemon left.
    pub fn hold(&self) -> Result<Option<(Ruleset, Arc<HoldTerms>)>, Error> {
        let read = |name| state_dir::read_rules(&self.shared.folder.join(name));
        let hold = read(HELD_RULES).and_then(|rules| {
            let with_terms = |rules| Ok((rules, state_dir::read_hold_terms(&self.shared.folder)?));
            rules.map(with_terms).transpose()
        });
        let hold = hold.or_else(|error| {
            // They were in force, so there is a second copy.
            log::warn!(
                "holding the rules last in force, since the held rules are damaged: {error}"
            );
            let terms = state_dir::read_hold_terms(&self.shared.folder).unwrap_or_default();
            read(RULES)?.map(|rules| Some((rules, terms))).ok_or(error)
        });
        Ok(hold?.map(|(rules, terms)| (rules, Arc::new(terms))))
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        // It has logged any failure.
        let _ = self.shared.flush();
    }
}

impl Shared {
    fn flush(&self) -> Result<(), Error> {
        let mut writer = lock(&self.writer);
        let Some((in_force, changes)) = lock(&self.queue).next.take() else {
            return Ok(());
        };
        let written = writer.write_policy(&in_force);
        self.note_write(changes, written.is_ok());
        let written = written.and_then(|()| {
            // The history may begin with rules that this write replaces.
            lock(&self.history).open();
            writer.write_rules(&in_force, &self.history)
        });

        let failure = written
            .as_ref()
            .err()
            .map(|error| Arc::new(error.to_string()));
        match (self.failure.swap(failure), &written) {
            (None, Err(error)) => log::error!("cannot save the policy in `state_dir`: {error}"),
            (Some(_), Ok(())) => log::info!("the policy is saved in `state_dir` again"),
            _ => {}
        }
        if written.is_err() {
            lock(&self.queue).next.get_or_insert((in_force, changes));
        }
        written
    }

    /// Removes the marker if the copy is now current, or the copy if it could not be updated.
    fn note_write(&self, changes: u64, has_succeeded: bool) {
        let mut queue = lock(&self.queue);
        if has_succeeded {
            queue.saved = changes;
        }
        if queue.saved == queue.changes {
            // There may be none.
            let _ = fs::remove_file(&self.marker);
        } else if !has_succeeded {
            drop(queue);
            self.remove_last_good();
        }
    }

    fn remove_last_good(&self) {
        if let Err(error) = state_dir::remove(&self.folder.join(LAST_GOOD))
            && self.failure.load().is_none()
        {
            log::error!("cannot remove the outdated last good policy: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_force(cluster: &str) -> InForce {
        let text = format!("version = 1\n[[cluster]]\nname = '{cluster}'\n");
        let policy = Policy::parse("policy".as_ref(), &text).unwrap();
        InForce {
            rules: Ruleset::of(&policy),
            policy,
            held: None,
        }
    }

    #[test]
    fn a_crash_between_a_change_and_its_write_leaves_no_usable_copy() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Archive::open(&folder.path().join("state"), folder.path()).unwrap();
        let after_a_crash = || {
            let loaded = open().last_good().ok().flatten();
            loaded.map(|loaded| loaded.policy.clusters()[0].name.to_string())
        };
        let archive = open();
        archive.mark_outdated();
        archive.save(in_force("first"));
        archive.flush().unwrap();
        assert_eq!(after_a_crash().as_deref(), Some("first"));

        // The write of the second must not vouch for the third.
        archive.mark_outdated();
        archive.save(in_force("second"));
        archive.mark_outdated();
        archive.flush().unwrap();
        assert_eq!(after_a_crash(), None);

        archive.save(in_force("third"));
        archive.flush().unwrap();
        assert_eq!(after_a_crash().as_deref(), Some("third"));
    }
}
