//! The objects of one cluster, and the changes that a watch makes to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use picket_model::Name;

use super::deleted_pods::DeletedPods;
use super::key::Key;
use super::object::{Invalid, Object};
use super::tables::Tables;

/// Each cluster's objects, by the cluster's name.
pub type Inventories = BTreeMap<Name, Inventory>;

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    tables: Tables,
    /// The objects whose latest version is invalid.
    pub(crate) rejections: BTreeMap<Key, Rejection>,
    /// The origins of policies whose kind picket does not read.
    pub(crate) unsupported: BTreeSet<Name>,
    pub(crate) deleted_pods: DeletedPods,
}

impl Deref for Inventory {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.tables
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rejection {
    pub reason: String,
    pub keeps_valid_version: bool,
}

/// Each method returns whether the change can alter the export.
impl Inventory {
    pub fn insert(&mut self, object: Object) -> bool {
        let was_invalid = self.rejections.remove(&object.key).is_some();
        self.tables.store(object.key, object.meta, object.body) || was_invalid
    }

    /// Records that an object has become invalid. Its last valid version stays in force. If it
    /// never had one, everything that it could have denied is denied.
    pub fn reject(&mut self, invalid: Invalid) -> bool {
        let earlier = self.rejections.get(&invalid.key);
        let is_in_force = self.holds(&invalid.key) && !self.ignored.contains(&invalid.key);
        let rejection = Rejection {
            reason: invalid.reason(),
            keeps_valid_version: earlier.map_or(is_in_force, |e| e.keeps_valid_version),
        };
        let mut changed = earlier != Some(&rejection);
        if let Some((meta, body)) = invalid.closed.filter(|_| !rejection.keeps_valid_version) {
            changed |= self.tables.store(invalid.key.clone(), meta, body);
        }
        self.rejections.insert(invalid.key, rejection);
        changed
    }

    pub fn remove(&mut self, key: &Key) -> bool {
        let pod = self.tables.pods.get(key.kind, &key.namespace, &key.name);
        if let Some(uid) = pod.and_then(|pod| pod.meta.uid.as_ref()) {
            self.deleted_pods.insert(uid);
        }
        self.tables.discard(key) | self.rejections.remove(key).is_some()
    }

    /// Removes the objects for which `keep` is false, such as those missing from a new list.
    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) -> bool {
        let keys = self.stored_keys().chain(self.rejections.keys());
        let gone: Vec<Key> = keys.filter(|k| !keep(k)).cloned().collect();
        for key in &gone {
            self.remove(key);
        }
        !gone.is_empty()
    }
}
