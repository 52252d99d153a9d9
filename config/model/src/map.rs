//! A small sorted map. Every pod has several, so each is a single allocation with no spare
//! capacity.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Name;
use crate::lenient::Scalar;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Map<V>(Box<[(Name, V)]>);

pub type Labels = Map<Name>;

impl<V> Map<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        let at = self.0.binary_search_by(|(k, _)| k.as_str().cmp(key)).ok()?;
        Some(&self.0[at].1)
    }

    /// The entries in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Changes the value under `key`, which starts as the default if it is new.
    pub fn update(&mut self, key: &str, change: impl FnOnce(&mut V))
    where
        V: Default,
    {
        let at = self.0.partition_point(|(k, _)| k.as_str() < key);
        if self.0.get(at).is_none_or(|(k, _)| k != key) {
            let mut entries = std::mem::take(&mut self.0).into_vec();
            entries.insert(at, (key.into(), V::default()));
            self.0 = entries.into();
        }
        change(&mut self.0[at].1);
    }
}

impl Labels {
    /// The entries in key order, as text.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().map(|(k, v)| (k.as_str(), v.as_str()))
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self(Box::default())
    }
}

/// The last value of a repeated key wins.
impl<K: Into<Name>, V> FromIterator<(K, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let sorted: BTreeMap<Name, V> = entries.into_iter().map(|(k, v)| (k.into(), v)).collect();
        Self(sorted.into_iter().collect())
    }
}

impl<V: Serialize> Serialize for Map<V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<V> Map<V> {
    /// Reads a table whose values are written as `W`.
    pub(crate) fn read<'de, D: Deserializer<'de>, W: Deserialize<'de>>(
        from: D,
        convert: impl Fn(W) -> V,
    ) -> Result<Self, D::Error> {
        let entries = BTreeMap::<Name, W>::deserialize(from)?.into_iter();
        Ok(Self(entries.map(|(k, v)| (k, convert(v))).collect()))
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::read(from, |Scalar(value)| value)
    }
}
