//! Our copy of a live cluster. It counts for nothing until every kind has been listed once.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use picket_export::{ClusterConfig, Inventory, Key, Kind};
use serde_json::value::RawValue;

use super::journal::{Journal, Record};
use crate::api::{resource_name, watched_kinds};
use crate::clock::UnixTime;
use crate::follow::{Change, List, News, Reported};

pub struct Mirror {
    pub inventory: Inventory,
    texts: HashMap<Key, Texts>,
    /// The kinds that were never listed.
    missing: BTreeSet<Kind>,
    /// Journal lines for the changes since the last save.
    unsaved: String,
}

/// What it takes to bring an object back: its last valid version, and an invalid one after it.
#[derive(Default)]
struct Texts {
    valid: Option<(&'static str, Box<RawValue>)>,
    invalid: Option<(&'static str, Box<RawValue>)>,
}

impl Default for Mirror {
    fn default() -> Self {
        Self {
            inventory: Inventory::default(),
            texts: HashMap::new(),
            missing: watched_kinds().collect(),
            unsaved: String::new(),
        }
    }
}

impl Mirror {
    /// The state in `journal`, and when it was last current.
    pub fn restore(journal: &Journal, cluster: &ClusterConfig) -> Result<(Self, UnixTime)> {
        let kinds: HashMap<_, _> = watched_kinds()
            .map(|kind| (resource_name(kind), kind))
            .collect();
        let kind = |resource| {
            kinds
                .get(&resource)
                .copied()
                .context("it holds an unknown kind")
        };
        let (mut mirror, mut last_synced) = (Self::default(), 0);
        journal.replay(|record| {
            match record {
                Record::Put {
                    resource,
                    version,
                    object,
                } => {
                    let kind = kind(resource)?;
                    let version = kind.versions().iter().find(|known| **known == version);
                    let version = version.context("it holds an unknown version")?;
                    mirror.put(Reported::new(
                        kind,
                        version,
                        serde_json::from_str(object.get())?,
                        cluster,
                    )?);
                }
                Record::Delete {
                    resource,
                    namespace,
                    name,
                } => {
                    mirror.delete(&Key {
                        kind: kind(resource)?,
                        namespace,
                        name,
                    });
                }
                Record::Commit { synced } => {
                    mirror.missing.clear();
                    last_synced = synced;
                }
            }
            mirror.unsaved.clear();
            Ok(())
        })?;
        Ok((mirror, last_synced))
    }

    pub fn is_whole(&self) -> bool {
        self.missing.is_empty()
    }

    /// Returns whether the export may have changed.
    pub fn apply(&mut self, news: News) -> bool {
        let changed = match news {
            News::Lists(lists) => lists
                .into_iter()
                .fold(false, |any, list| self.replace(list) | any),
            News::Change(Change::Put(object)) => self.put(*object),
            News::Change(Change::Delete(key)) => self.delete(&key),
        };
        if !self.is_whole() {
            self.unsaved.clear();
        }
        changed && self.is_whole()
    }

    fn replace(&mut self, List { kind, objects }: List) -> bool {
        let listed: HashSet<&Key> = objects.iter().map(Reported::key).collect();
        let gone = self
            .texts
            .keys()
            .filter(|key| key.kind == kind && !listed.contains(key));
        let gone: Vec<Key> = gone.cloned().collect();
        let mut changed = self.missing.remove(&kind);
        for key in &gone {
            changed |= self.delete(key);
        }
        for object in objects {
            changed |= self.put(object);
        }
        changed
    }

    fn put(&mut self, object: Reported) -> bool {
        let (key, is_valid) = (object.key().clone(), object.parsed.is_ok());
        let changed = match object.parsed {
            Ok(valid) => self.inventory.insert(valid),
            Err(invalid) => self.inventory.reject(*invalid),
        };
        if changed {
            let text = (object.version, object.json);
            put_record(&key, &text).write(&mut self.unsaved);
            let texts = self.texts.entry(key).or_default();
            match is_valid {
                true => {
                    *texts = Texts {
                        valid: Some(text),
                        invalid: None,
                    }
                }
                false => texts.invalid = Some(text),
            }
        }
        changed
    }

    fn delete(&mut self, key: &Key) -> bool {
        if self.texts.remove(key).is_some() {
            let (namespace, name) = (key.namespace.clone(), key.name.clone());
            let resource = resource_name(key.kind);
            Record::Delete {
                resource,
                namespace,
                name,
            }
            .write(&mut self.unsaved);
        }
        self.inventory.remove(key)
    }

    pub fn save(&mut self, journal: &mut Journal, synced: UnixTime) -> Result<()> {
        if !self.is_whole() {
            return Ok(());
        }
        journal.commit(std::mem::take(&mut self.unsaved), synced, || {
            let mut lines = String::new();
            for (key, texts) in &self.texts {
                for text in texts.valid.iter().chain(&texts.invalid) {
                    put_record(key, text).write(&mut lines);
                }
            }
            lines
        })
    }
}

fn put_record<'a>(key: &Key, (version, object): &'a (&'static str, Box<RawValue>)) -> Record<'a> {
    Record::Put {
        resource: resource_name(key.kind),
        version,
        object,
    }
}
