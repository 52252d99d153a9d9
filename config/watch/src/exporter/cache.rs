//! The exporter's copy of a live cluster. It is not exported until every kind has been listed once.
//!
//! The cache remembers how to undo the changes since the last checkpoint, so that a state that
//! cannot be exported can be rolled back.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem;

use anyhow::{Context, Result};
use picket_export::{ClusterConfig, Inventory, Key, Kind};
use picket_model::{LiveCluster, Name, Notice};
use serde_json::value::RawValue;

use super::journal::{Journal, Record};
use crate::api::{plugin, resource_name, watched_kinds};
use crate::clock::UnixTime;
use crate::follow::{ApiObject, Update, stored_size};

#[derive(Default)]
pub struct ClusterCache {
    pub inventory: Inventory,
    /// Notices about whole kinds, by origin.
    pub notices: BTreeMap<Name, Notice>,
    objects: HashMap<Key, StoredObject>,
    status: Status,
    checkpoint: Status,
    /// Each object that has changed since the checkpoint, as it was then.
    undo: HashMap<Key, Option<StoredObject>>,
    /// Journal lines for the changes since the last save.
    unsaved: String,
}

#[derive(Clone, Default)]
struct Status {
    /// The kinds that have been listed at least once.
    listed: BTreeSet<Kind>,
    /// The plugins' kinds that have objects here and can no longer be read. Those policies may
    /// have changed, so the cluster is not confirmed.
    outdated: BTreeSet<Kind>,
    /// When the objects were last known to be current.
    confirmed: UnixTime,
    bytes: usize,
}

/// An API version, and an object's JSON in that version.
type Json = (&'static str, Box<RawValue>);

/// An object's last valid version, and an invalid version that came after it.
#[derive(Clone, Default)]
struct StoredObject {
    valid: Option<Json>,
    invalid: Option<Json>,
}

impl StoredObject {
    fn versions(&self) -> impl Iterator<Item = &Json> {
        self.valid.iter().chain(&self.invalid)
    }

    fn size(&self) -> usize {
        self.versions().map(|(_, json)| stored_size(json)).sum()
    }
}

impl ClusterCache {
    pub fn restore(journal: &Journal, cluster: &ClusterConfig) -> Result<Self> {
        let kinds = HashMap::<_, _>::from_iter(watched_kinds().map(|it| (resource_name(it), it)));
        let kind = |resource| kinds.get(&resource).context("it holds an unknown kind");
        let mut cache = Self::default();
        journal.replay(|record| {
            match record {
                Record::Put {
                    resource,
                    version,
                    object,
                } => {
                    let kind = *kind(resource)?;
                    let version = kind.versions().iter().find(|known| **known == version);
                    let version = version.context("it holds an unknown version")?;
                    cache.put(parse(kind, version, object, cluster)?);
                }
                Record::Delete {
                    resource,
                    namespace,
                    name,
                } => {
                    let kind = *kind(resource)?;
                    cache.delete(&Key {
                        kind,
                        namespace,
                        name,
                    });
                }
                Record::Commit { synced, notices } => {
                    cache.status.listed = watched_kinds().collect();
                    cache.status.confirmed = synced;
                    cache.notices =
                        (notices.into_iter().map(|it| (it.origin.clone(), it))).collect();
                }
            }
            cache.unsaved.clear();
            cache.undo.clear();
            Ok(())
        })?;
        cache.set_checkpoint();
        Ok(cache)
    }

    pub fn is_complete(&self) -> bool {
        self.status.listed.len() == watched_kinds().count()
    }

    pub fn confirmed(&self) -> UnixTime {
        self.status.confirmed
    }

    /// The age of the present state, for the export's index. An incomplete state is not exported.
    pub fn index_entry(&self, cluster: &ClusterConfig) -> Option<LiveCluster> {
        self.is_complete().then(|| LiveCluster {
            cluster: cluster.name.clone(),
            confirmed: self.status.confirmed.try_into().unwrap_or(0),
            max_stale_seconds: cluster.max_stale.0.map(|limit| limit.as_secs()),
        })
    }

    pub fn bytes(&self) -> usize {
        self.status.bytes
    }

    /// Returns whether the export may have changed.
    pub fn apply(&mut self, update: Update) -> bool {
        let changed = match update {
            Update::List(kind, objects) => {
                let is_first = self.status.listed.insert(kind);
                let is_kept = objects.is_none() && plugin(kind).is_some();
                match is_kept && self.objects.keys().any(|key| key.kind == kind) {
                    true => self.status.outdated.insert(kind),
                    false => self.status.outdated.remove(&kind),
                };
                objects.is_some_and(|objects| self.replace(kind, objects)) || is_first
            }
            Update::Put(object) => self.put(*object),
            Update::Delete(key) => self.delete(&key),
            Update::Notice(origin, None) => return self.notices.remove(&origin).is_some(),
            Update::Notice(origin, Some(notice)) => {
                return self.notices.insert(origin, (*notice).clone()) != Some(*notice);
            }
            Update::Confirmed(time) if self.status.outdated.is_empty() => {
                self.status.confirmed = time;
                false
            }
            Update::Confirmed(_) | Update::AttemptEnded => false,
        };
        changed && self.is_complete()
    }

    fn replace(&mut self, kind: Kind, objects: Vec<ApiObject>) -> bool {
        let listed: HashSet<&Key> = objects.iter().map(ApiObject::key).collect();
        let gone = (self.objects.keys()).filter(|key| key.kind == kind && !listed.contains(key));
        let mut changed = false;
        for key in Vec::from_iter(gone.cloned()) {
            changed |= self.delete(&key);
        }
        for object in objects {
            changed |= self.put(object);
        }
        changed
    }

    fn put(&mut self, object: ApiObject) -> bool {
        let (key, is_valid) = (object.key().clone(), object.parsed.is_ok());
        let changed = match object.parsed {
            Ok(valid) => self.inventory.insert(valid),
            Err(invalid) => self.inventory.reject(*invalid),
        };
        if changed {
            let json = (object.version, object.json);
            if self.is_complete() {
                put_record(&key, &json).write(&mut self.unsaved);
            }
            let mut stored = self.take(&key).unwrap_or_default();
            match is_valid {
                true => (stored.valid, stored.invalid) = (Some(json), None),
                false => stored.invalid = Some(json),
            }
            self.status.bytes += stored.size();
            self.objects.insert(key, stored);
        }
        changed
    }

    fn delete(&mut self, key: &Key) -> bool {
        if self.take(key).is_some() && self.is_complete() {
            let record = Record::Delete {
                resource: resource_name(key.kind),
                namespace: key.namespace.clone(),
                name: key.name.clone(),
            };
            record.write(&mut self.unsaved);
        }
        // An object that came and went since the checkpoint leaves nothing to undo.
        if self.undo.get(key).is_some_and(Option::is_none) {
            self.undo.remove(key);
        }
        self.inventory.remove(key)
    }

    /// Removes a stored object, and records how to undo that.
    fn take(&mut self, key: &Key) -> Option<StoredObject> {
        let stored = self.objects.remove(key);
        self.status.bytes -= stored.as_ref().map_or(0, StoredObject::size);
        self.undo
            .entry(key.clone())
            .or_insert_with(|| stored.clone());
        stored
    }

    /// Makes the present state the one that [`Self::roll_back`] returns to.
    pub fn set_checkpoint(&mut self) {
        self.undo = HashMap::new();
        self.checkpoint.clone_from(&self.status);
    }

    /// The size of the objects that have changed since the checkpoint, if anything has.
    pub fn changed_bytes(&self) -> Option<usize> {
        let changed = self.undo.keys().filter_map(|key| self.objects.get(key));
        let has_changed = !self.undo.is_empty() || self.status.listed != self.checkpoint.listed;
        has_changed.then(|| changed.map(StoredObject::size).sum())
    }

    /// Returns to the checkpoint. The journal must be removed, since it has the later changes.
    pub fn roll_back(&mut self, cluster: &ClusterConfig) {
        for (key, earlier) in mem::take(&mut self.undo) {
            self.delete(&key);
            for (version, json) in earlier.iter().flat_map(StoredObject::versions) {
                let object = parse(key.kind, version, json, cluster);
                self.put(object.expect("it has been parsed before"));
            }
        }
        self.status.clone_from(&self.checkpoint);
        self.discard_unsaved();
        self.set_checkpoint();
    }

    /// Drops the changes that the journal lacks. The journal must have been removed.
    pub fn discard_unsaved(&mut self) {
        self.unsaved = String::new();
    }

    pub fn save(&mut self, journal: &mut Journal) -> Result<()> {
        let batch = mem::take(&mut self.unsaved);
        if !self.is_complete() {
            return Ok(());
        }
        let commit = Record::Commit {
            synced: self.status.confirmed,
            notices: self.notices.values().cloned().collect(),
        };
        journal.commit(batch, &commit, || {
            let mut lines = String::new();
            for (key, stored) in &self.objects {
                for json in stored.versions() {
                    put_record(key, json).write(&mut lines);
                }
            }
            lines
        })
    }
}

fn parse(
    kind: Kind,
    version: &'static str,
    json: &RawValue,
    cluster: &ClusterConfig,
) -> Result<ApiObject> {
    ApiObject::new(kind, version, serde_json::from_str(json.get())?, cluster)
}

fn put_record<'a>(key: &Key, (version, object): &'a Json) -> Record<'a> {
    Record::Put {
        resource: resource_name(key.kind),
        version,
        object,
    }
}

#[cfg(test)]
mod tests {
    use picket_export::{Config, Inventories};
    use serde_json::{Value, json};

    use super::*;

    fn policy(name: &str, spec: &Value) -> ApiObject {
        let object = json!({ "metadata": { "name": name }, "spec": spec });
        ApiObject::new(Kind::NetworkPolicy, "v1", object, &ClusterConfig::default()).unwrap()
    }

    fn export(cache: &ClusterCache) -> (String, usize) {
        let inventories = Inventories::from([("west".into(), cache.inventory.clone())]);
        let document = picket_export::lower(&Config::default(), &inventories);
        (document.to_toml(), cache.bytes())
    }

    #[test]
    fn a_cluster_is_not_confirmed_while_its_plugin_s_stored_policies_cannot_be_read() {
        let (kind, mut cache) = (Kind::CiliumPolicy, ClusterCache::default());
        let object = || {
            let object = json!({ "metadata": { "name": "a" } });
            vec![ApiObject::new(kind, "v2", object, &ClusterConfig::default()).unwrap()]
        };
        let lists = [None, Some(object()), None, Some(object())];
        let confirmed = (1..).zip(lists).map(|(time, objects)| {
            cache.apply(Update::List(kind, objects));
            cache.apply(Update::Confirmed(time));
            cache.confirmed()
        });
        assert_eq!(Vec::from_iter(confirmed), [1, 2, 2, 4]);
    }

    #[test]
    fn a_rollback_undoes_any_three_changes() {
        let specs = [
            json!({ "podSelector": {} }),
            json!({ "podSelector": {}, "ingress": [{}] }),
            json!({ "podSelector": "invalid" }),
        ];
        let change = |cache: &mut ClusterCache, number: usize| {
            cache.apply(match specs.get(number % 5) {
                Some(spec) => Update::Put(Box::new(policy("a", spec))),
                None if number % 5 == 3 => Update::Delete(policy("a", &specs[0]).key().clone()),
                None => Update::List(Kind::NetworkPolicy, Some(vec![policy("b", &specs[0])])),
            })
        };
        for case in 0..5_usize.pow(5) {
            let mut cache = ClusterCache::default();
            let mut steps = (0..5).map(|digit| case / 5_usize.pow(digit));
            steps
                .by_ref()
                .take(2)
                .for_each(|it| _ = change(&mut cache, it));
            cache.set_checkpoint();
            let before = export(&cache);
            steps.for_each(|it| _ = change(&mut cache, it));
            cache.roll_back(&ClusterConfig::default());
            assert_eq!(export(&cache), before, "case {case}");
            assert_eq!(cache.changed_bytes(), None);
        }
    }
}
