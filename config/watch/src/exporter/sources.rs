//! All clusters of a watching export, and the choice of which to roll back when a revision fails.
//!
//! A failure seldom says which cluster caused it. So the clusters that have changed since the last
//! revision are rolled back one at a time, the most likely first, until the revision succeeds. A
//! cluster that is rolled back by mistake loses nothing: it is read again a second later.

use std::collections::BTreeMap;
use std::mem;

use picket_export::{Config, Inventories};
use picket_model::{Cidr, Document, Name};
use picket_service::logging::RepeatedError;

use super::border::BorderSource;
use super::files::FileSource;
use super::live::LiveSource;
use super::unseen;

/// A cluster whose latest state could not be exported.
#[derive(Default)]
struct Rejection {
    /// Whether rolling it back has made a revision succeed.
    is_culprit: bool,
    error: RepeatedError,
}

pub struct Sources {
    config: Config,
    pub border: Option<BorderSource>,
    pub files: Vec<FileSource>,
    pub live: BTreeMap<Name, LiveSource>,
    /// The clusters from files. A live cluster's inventory is swapped in for each revision.
    inventories: Inventories,
    rejections: BTreeMap<Name, Rejection>,
}

impl Sources {
    pub fn new(
        config: Config,
        border: Option<BorderSource>,
        files: Vec<FileSource>,
        live: Vec<LiveSource>,
    ) -> Self {
        let mut sources = Self {
            config,
            border,
            files,
            live: (live.into_iter().map(|it| (it.config.name.clone(), it))).collect(),
            inventories: Inventories::new(),
            rejections: BTreeMap::new(),
        };
        sources.copy_files();
        sources
    }

    fn copy_files(&mut self) {
        let copy = |files: &FileSource| (files.cluster.name.clone(), files.inventory.clone());
        self.inventories = self.files.iter().map(copy).collect();
        picket_export::add_stand_ins(&self.config, &mut self.inventories);
    }

    /// Reads the files that have changed. Returns whether any had.
    pub fn poll_files(&mut self) -> bool {
        let changed = (self.files.iter_mut()).fold(false, |any, files| files.poll() | any);
        if changed {
            self.copy_files();
        }
        let border_rules = self.border.as_mut().and_then(BorderSource::poll);
        if border_rules.is_some() {
            self.config.border_rules = border_rules;
            return true;
        }
        changed
    }

    pub fn lower(&mut self) -> Document {
        let is_unseen = |live: &LiveSource| !live.cache.is_complete();
        let swap_inventories = |sources: &mut Self| {
            for (name, live) in &mut sources.live {
                let slot = sources.inventories.entry(name.clone()).or_default();
                if !is_unseen(live) {
                    mem::swap(slot, &mut live.cache.inventory);
                }
            }
        };
        swap_inventories(self);
        let mut document = picket_export::lower(&self.config, &self.inventories);
        swap_inventories(self);
        let notices = self.live.values().flat_map(|it| it.cache.notices.values());
        document.notices.extend(notices.cloned());
        let unseen = self.live.values().filter(|live| is_unseen(live));
        let unseen: Vec<&Name> = unseen.map(|live| &live.config.name).collect();
        if !unseen.is_empty() {
            unseen::deny_unknown_clusters(&mut document, &unseen);
        }
        document
    }

    pub fn own_pod_ranges(&self, live: &LiveSource) -> Vec<Cidr> {
        picket_export::own_pod_ranges(&self.config, &live.config.name, &live.cache.inventory)
    }

    /// Among the clusters that have changed, a known culprit, or else the one that changed most.
    pub fn suspect(&self) -> Option<Name> {
        let live = (self.live.iter()).filter(|(_, live)| live.cache.is_complete());
        let live = live.map(|(name, live)| (name, live.cache.changed_bytes()));
        let files = (self.files.iter()).map(|it| (&it.cluster.name, it.changed_bytes()));
        let rank = |(name, bytes): (&Name, Option<usize>)| {
            let is_culprit = self.rejections.get(name).is_some_and(|it| it.is_culprit);
            Some((is_culprit, bytes?, name.clone()))
        };
        Some(live.chain(files).filter_map(rank).max()?.2)
    }

    /// Returns a cluster to the state that was last exported. If it is in that state already, and
    /// so the stored state itself is unusable, the cluster counts as never read.
    pub fn reject(&mut self, name: &Name, why: &anyhow::Error) {
        let mut effect = "its last exported state stays in force";
        if let Some(live) = self.live.get_mut(name) {
            match live.cache.changed_bytes() {
                Some(_) => live.roll_back(),
                None => live.forget(),
            }
            if !live.cache.is_complete() {
                effect = "its traffic is denied";
            }
        } else if let Some(files) = self.files.iter_mut().find(|it| it.cluster.name == *name) {
            files.roll_back();
            self.copy_files();
        }
        let rejection = self.rejections.entry(name.clone()).or_default();
        (rejection.error).report(format!("{name} cannot be exported, so {effect}: {why:#}"));
    }

    pub fn mark_culprit(&mut self, name: &Name) {
        self.rejections.entry(name.clone()).or_default().is_culprit = true;
    }

    /// Records that the policy folder holds every cluster's present state.
    pub fn mark_exported(&mut self) {
        self.live.values_mut().for_each(LiveSource::mark_exported);
        self.files.iter_mut().for_each(FileSource::mark_exported);
        self.rejections.retain(|name, _| {
            let mut files = self.files.iter().filter(|it| it.cluster.name == *name);
            let is_behind = self.live.get(name).is_some_and(|live| live.awaits_list)
                || files.any(FileSource::awaits_retry);
            if !is_behind {
                log::info!("{name} is exported again");
            }
            is_behind
        });
    }

    pub fn is_rejected(&self, name: &str) -> bool {
        self.rejections.contains_key(name)
    }

    pub fn has_rejections(&self) -> bool {
        !self.rejections.is_empty()
    }
}
