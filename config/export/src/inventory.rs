//! The objects of one cluster. Tables are ordered by key, which makes the export deterministic.

use std::collections::{BTreeMap, BTreeSet};

use picket_model::Name;

use crate::dialects::{admin, draft, kuma, liqo, network_policy, smi};
use crate::object::Meta;
use crate::resources::{Namespace, Node, Pod, Service, Slice, Workload};
use crate::{Invalid, Key, Kind, Object};

/// Each cluster's objects, by the cluster's name.
pub type Inventories = BTreeMap<Name, Inventory>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry<T> {
    pub key: Key,
    pub meta: Meta,
    pub spec: T,
}

#[derive(Clone, Debug)]
pub(crate) struct Table<T>(BTreeMap<Key, Box<Entry<T>>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: PartialEq> Table<T> {
    pub fn iter(&self) -> impl Iterator<Item = &Entry<T>> {
        self.0.values().map(|entry| &**entry)
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Entry<T>> {
        let entry = self.0.get(&Key::new(kind, namespace, name));
        entry.map(|entry| &**entry)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn insert(&mut self, entry: Entry<T>) -> bool {
        let changed = self.0.get(&entry.key).is_none_or(|known| **known != entry);
        if changed {
            self.0.insert(entry.key.clone(), Box::new(entry));
        }
        changed
    }
}

macro_rules! tables {
    ($($table:ident: $variant:ident($type:ty),)+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) enum Body {
            $($variant(Box<$type>),)+
        }

        $(impl From<$type> for Body {
            fn from(spec: $type) -> Self {
                Self::$variant(Box::new(spec))
            }
        })+

        #[derive(Clone, Debug, Default)]
        pub struct Inventory {
            $(pub(crate) $table: Table<$type>,)+
            /// The objects whose latest version is invalid.
            pub(crate) faults: BTreeMap<Key, Rejection>,
            /// The origins of other projects' policies.
            pub(crate) unsupported: BTreeSet<Name>,
        }

        impl Inventory {
            fn store(&mut self, key: Key, meta: Meta, body: Body) -> bool {
                if matches!(body, Body::Ignored(_)) != self.ignored.0.contains_key(&key) {
                    self.discard(&key);
                }
                match body {
                    $(Body::$variant(spec) => self.$table.insert(Entry { key, meta, spec: *spec }),)+
                }
            }

            fn discard(&mut self, key: &Key) -> bool {
                $(self.$table.0.remove(key).is_some())||+
            }

            pub(crate) fn holds(&self, key: &Key) -> bool {
                $(self.$table.0.contains_key(key))||+
            }

            pub(crate) fn stored_keys(&self) -> impl Iterator<Item = &Key> {
                std::iter::empty()$(.chain(self.$table.0.keys()))+
            }
        }
    };
}

tables! {
    pods: Pod(Pod),
    namespaces: Namespace(Namespace),
    nodes: Node(Node),
    services: Service(Service),
    slices: Slice(Slice),
    workloads: Workload(Workload),
    network_policies: NetworkPolicy(network_policy::Policy),
    admin_policies: Admin(admin::Policy),
    draft_policies: Draft(draft::Policy),
    offloadings: Offloading(liqo::Offloading),
    links: Link(liqo::Link),
    external_ips: ExternalIp(liqo::ExternalIp),
    targets: Target(smi::Target),
    identities: Identities(smi::Identities),
    routes: Route(smi::Route),
    pairs: Pairs(smi::Pairs),
    roles: Role(smi::Role),
    bindings: Binding(smi::Binding),
    dataplanes: Dataplane(kuma::Dataplane),
    permissions: Permission(kuma::Permission),
    ignored: Ignored(Ignored),
}

/// A policy that asks to be left out. Its rules are not read, so they need not be ones that we know.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ignored;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rejection {
    pub reason: String,
    pub keeps_valid_version: bool,
}

/// Each change returns whether it can alter the export.
impl Inventory {
    pub fn insert(&mut self, object: Object) -> bool {
        let was_invalid = self.faults.remove(&object.key).is_some();
        self.store(object.key, object.meta, object.body) || was_invalid
    }

    /// Records that an object has become invalid. Its last valid version stays in force. If it
    /// never had one, all that it could have denied is denied.
    pub fn reject(&mut self, invalid: Invalid) -> bool {
        let earlier = self.faults.get(&invalid.key);
        let is_in_force = self.holds(&invalid.key) && !self.ignored.0.contains_key(&invalid.key);
        let rejection = Rejection {
            reason: invalid.reason(),
            keeps_valid_version: earlier.map_or(is_in_force, |e| e.keeps_valid_version),
        };
        let mut changed = earlier != Some(&rejection);
        if let Some((meta, body)) = invalid.closed.filter(|_| !rejection.keeps_valid_version) {
            changed |= self.store(invalid.key.clone(), meta, body);
        }
        self.faults.insert(invalid.key, rejection);
        changed
    }

    pub fn remove(&mut self, key: &Key) -> bool {
        self.discard(key) | self.faults.remove(key).is_some()
    }

    /// Removes the objects that `keep` refuses, as after a new list.
    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) -> bool {
        let keys = self.stored_keys().chain(self.faults.keys());
        let gone: Vec<Key> = keys.filter(|k| !keep(k)).cloned().collect();
        for key in &gone {
            self.remove(key);
        }
        !gone.is_empty()
    }
}
