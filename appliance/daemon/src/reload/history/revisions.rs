//! The history in memory.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, mem};

use picket_control::reports::{HoldRequest, KeptRevision, Revision, RevisionCause};
use picket_model::store::INDEX;
use picket_model::text::Plain;
use picket_model::{Policy, Ruleset, Timestamp};

use super::entry::{Entry, Facts, FileSize};
use super::{folder, retention};
use crate::clock::unix_time;
use crate::reload::state_dir::{HISTORY, PREVIOUS_RULES, RULES, read_rules};

/// Revisions wait in memory for the disk: at most this many, and fewer if they are large.
const MAX_UNSAVED: usize = 32;
const MAX_UNSAVED_RULES: usize = 400_000;
/// How many of the revisions that operators last asked about are kept for them.
const MAX_ASKED: usize = 4;

pub struct History {
    state_dir: PathBuf,
    /// Oldest first.
    entries: Vec<Entry>,
    last_number: u64,
    /// The rules of the last entry.
    latest: Option<Ruleset>,
    /// The rules at the start and its time, until the folder has been read. That takes as long as
    /// parsing the rules, so the start does not wait for it.
    unopened: Option<(Ruleset, Duration)>,
    /// The numbers of the folders to remove.
    dropped: Vec<u64>,
    asked: Vec<u64>,
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl History {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.into(),
            entries: Vec::new(),
            last_number: 0,
            latest: None,
            unopened: None,
            dropped: Vec::new(),
            asked: Vec::new(),
        }
    }

    pub fn start(&mut self, rules: Ruleset) {
        self.unopened = Some((rules, unix_time()));
    }

    /// Reads the folder, the first time that it is called after [`Self::start`].
    pub fn open(&mut self) {
        let Some((rules, time)) = self.unopened.take() else {
            return;
        };
        for number in folder::numbers(&self.root()) {
            self.last_number = number;
            match folder::read(&self.folder_of(number)) {
                Ok(entry) if entry.number() == number => self.entries.push(entry),
                _ => {
                    log::warn!("revision {number} is damaged, and is removed from the history");
                    self.dropped.push(number);
                }
            }
        }
        self.latest = self.entries.last().and_then(|it| self.rules_of(it).ok());
        // Before there was a history, one step back was kept in a folder of its own.
        if self.entries.is_empty() || self.state_dir.join(PREVIOUS_RULES).exists() {
            for folder in [PREVIOUS_RULES, RULES].map(|name| self.state_dir.join(name)) {
                let written = fs::metadata(folder.join(INDEX)).and_then(|it| it.modified());
                let written = written
                    .ok()
                    .and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
                match read_rules(&folder) {
                    Ok(Some(rules)) => {
                        self.add(rules, RevisionCause::Policy, written.unwrap_or(time))
                    }
                    Ok(None) => {}
                    Err(error) => log::warn!("earlier rules are left out of the history: {error}"),
                }
            }
        }
        self.add(rules, RevisionCause::Start, time);
    }

    /// Adds a revision, unless the rules are those of the last.
    pub fn record(&mut self, rules: Ruleset, cause: RevisionCause) {
        self.open();
        self.add(rules, cause, unix_time());
    }

    fn add(&mut self, rules: Ruleset, cause: RevisionCause, time: Duration) {
        let previous = self.latest.replace(rules.clone());
        if previous.as_ref().is_some_and(|it| it.is_equivalent(&rules)) {
            return;
        }
        self.last_number = self.last_number.saturating_add(1);
        let mut revision = Revision {
            revision: self.last_number,
            time: Timestamp(time.as_secs()),
            cause,
            clusters: Default::default(),
            shared: Default::default(),
        };
        for change in previous.iter().flat_map(|it| it.changes_to(&rules)) {
            match change.cluster {
                Some(cluster) => revision.clusters.insert(cluster),
                None => revision.shared.insert(change.stage),
            };
        }
        let (began, rule_count) = (millis(time), rules.as_policy().rules().count());
        if let Some(last) = self.entries.last_mut() {
            (last.facts.ended, last.is_dirty) = (Some(began), true);
        }
        self.entries.push(Entry {
            facts: Facts {
                revision,
                began,
                ended: None,
            },
            unsaved: Some(rules),
            is_dirty: true,
            files: Vec::new(),
        });
        let unsaved = (MAX_UNSAVED_RULES / rule_count.max(1)).clamp(4, MAX_UNSAVED);
        self.trim(unsaved, |it| it.unsaved.is_some());
        self.trim(retention::MAX_REVISIONS, |_| true);
    }

    /// Drops entries until at most `limit` of those that are `counted` remain.
    fn trim(&mut self, limit: usize, is_counted: fn(&Entry) -> bool) {
        let now = millis(unix_time());
        while self.entries.iter().filter(|it| is_counted(it)).count() > limit
            && let Some(at) = retention::least_wanted(&self.entries, &self.asked, now, is_counted)
        {
            self.drop_at(at);
        }
    }

    /// The next entry takes over the changes of the one that is dropped.
    fn drop_at(&mut self, at: usize) {
        let entry = self.entries.remove(at);
        // If a write of it has begun, `note_saved` or `note_unsaved` has its folder removed.
        self.dropped
            .extend(entry.unsaved.is_none().then(|| entry.number()));
        let dropped = entry.facts.revision;
        if let Some(next) = self.entries.get_mut(at) {
            let it = &mut next.facts.revision;
            next.is_dirty |=
                !(dropped.clusters.is_subset(&it.clusters) && dropped.shared.is_subset(&it.shared));
            it.clusters.extend(dropped.clusters);
            it.shared.extend(dropped.shared);
        }
    }

    pub fn list(&mut self) -> Vec<KeptRevision> {
        self.open();
        let kept = |entry: &Entry| KeptRevision {
            revision: entry.facts.revision.clone(),
            folder: (entry.unsaved.is_none()).then(|| self.folder_of(entry.number())),
        };
        self.entries.iter().map(kept).collect()
    }

    /// The revision that `request` names, or else the one before the last change that it undoes.
    pub fn find(&mut self, request: &HoldRequest) -> Result<(u64, Ruleset), String> {
        self.open();
        let is_undone = |entry: &Entry| {
            let it = &entry.facts.revision;
            it.cause != RevisionCause::Rollback
                && (request.cluster.iter()).all(|cluster| it.clusters.contains(cluster))
        };
        let at = match request.to {
            Some(number) => self.position(number),
            None => (self.entries.iter().rposition(is_undone)).and_then(|at| at.checked_sub(1)),
        };
        let at = at.ok_or_else(|| match (request.to, &request.cluster) {
            (Some(number), _) => {
                format!("revision {number} is not kept: `picket history` lists those that are")
            }
            (None, Some(cluster)) => format!(
                "there are no previous rules of {}: `picket history` shows no change of its own",
                Plain(cluster)
            ),
            (None, None) => "there are no previous rules: these are the first".into(),
        })?;
        let number = self.entries[at].number();
        self.asked.retain(|it| *it != number);
        self.asked.insert(0, number);
        self.asked.truncate(MAX_ASKED);
        Ok((number, self.rules_of(&self.entries[at])?))
    }

    fn position(&self, number: u64) -> Option<usize> {
        self.entries.iter().position(|it| it.number() == number)
    }

    fn rules_of(&self, entry: &Entry) -> Result<Ruleset, String> {
        let read = || Policy::load(&self.folder_of(entry.number())).map(|it| Ruleset::of(&it));
        let rules = entry.unsaved.clone().map_or_else(read, Ok);
        rules.map_err(|error| format!("revision {} is damaged: {error}", entry.number()))
    }

    fn folder_of(&self, number: u64) -> PathBuf {
        self.root().join(number.to_string())
    }
}

/// For the writer.
impl History {
    pub(super) fn root(&self) -> PathBuf {
        self.state_dir.join(HISTORY)
    }

    pub(super) fn last_number(&self) -> u64 {
        self.last_number
    }

    pub(super) fn take_dropped(&mut self) -> Vec<u64> {
        mem::take(&mut self.dropped)
    }

    /// The oldest entry up to the number `last` that must be written, with its rules if they must.
    pub(super) fn take_unsaved(&mut self, last: u64) -> Option<(Facts, Option<Ruleset>)> {
        let entry = (self.entries.iter_mut()).find(|it| it.is_dirty && it.number() <= last)?;
        entry.is_dirty = false;
        Some((entry.facts.clone(), entry.unsaved.clone()))
    }

    pub(super) fn note_saved(&mut self, number: u64, files: Vec<FileSize>) {
        let Some(at) = self.position(number) else {
            return self.dropped.push(number);
        };
        (self.entries[at].unsaved, self.entries[at].files) = (None, files);
        let (now, limit) = (millis(unix_time()), retention::MAX_BYTES);
        while let Some(at) = retention::bulkiest(&self.entries, &self.asked, now, limit) {
            self.drop_at(at);
        }
    }

    pub(super) fn note_unsaved(&mut self, number: u64) {
        match self.position(number) {
            Some(at) => self.entries[at].is_dirty = true,
            None => self.dropped.push(number),
        }
    }

    pub(super) fn forget(&mut self, number: u64) {
        if let Some(at) = self.position(number) {
            self.drop_at(at);
        }
    }
}
