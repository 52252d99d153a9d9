//! Label selectors.
//!
//! The selector of one object is part of every rule that the object has, and may list thousands of
//! values. So it is shared: cloning, hashing and comparing one take constant time.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lenient::Form;
use crate::{Constraint, Labels, Map, Name};

/// A selector of this many bytes or more is written only once in each file.
const LARGE_BYTES: usize = 1024;

/// A longer list of values is searched by bisection.
const SHORT_LIST: usize = 16;

/// A constraint for each label key that matters. The default matches everything.
#[derive(Clone, Debug, Default)]
pub struct LabelSelector(Option<Arc<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    constraints: Map<Constraint>,
    /// The constraints with their values sorted, if any list is long.
    sorted: Option<Map<Constraint>>,
    /// A cryptographic digest of `constraints`, which stands for them in comparisons.
    digest: u128,
    bytes: usize,
    substrings: usize,
    /// While a file is read or written: the `[[label_selector]]` entry that this refers to.
    reference: Option<Name>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        let value = |key: &Name| labels.get(key).map(Name::as_str);
        let Some(sorted) = self.0.as_ref().and_then(|shared| shared.sorted.as_ref()) else {
            return self
                .iter()
                .all(|(key, constraint)| constraint.admits(value(key)));
        };
        let contains = |values: &[Name], value: &str| {
            values.binary_search_by(|v| v.as_str().cmp(value)).is_ok()
        };
        sorted
            .iter()
            .all(|(key, constraint)| constraint.admits_by(value(key), contains))
    }

    pub fn get(&self, key: &str) -> Option<&Constraint> {
        self.constraints()?.get(key)
    }

    /// The constraints in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Constraint)> {
        self.constraints().into_iter().flat_map(Map::iter)
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.constraints().map_or(0, Map::len)
    }

    /// The number of substrings that it looks for.
    pub fn substrings(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.substrings)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The length of its keys and values, with a byte to end each.
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.bytes)
    }

    pub(crate) fn is_large(&self) -> bool {
        self.bytes() >= LARGE_BYTES
    }

    /// A placeholder for the `[[label_selector]]` entry `name`. Validation refuses one.
    pub(crate) fn referring_to(name: Name) -> Self {
        let reference = Some(name);
        Self(Some(Arc::new(Shared {
            reference,
            ..Shared::default()
        })))
    }

    pub(crate) fn reference(&self) -> Option<&Name> {
        self.0.as_ref()?.reference.as_ref()
    }

    fn constraints(&self) -> Option<&Map<Constraint>> {
        self.0.as_ref().map(|shared| &shared.constraints)
    }

    fn digest(&self) -> Option<u128> {
        self.0.as_ref().map(|shared| shared.digest)
    }
}

impl From<Map<Constraint>> for LabelSelector {
    fn from(constraints: Map<Constraint>) -> Self {
        if constraints.is_empty() {
            return Self(None);
        }
        let texts = constraints
            .iter()
            .flat_map(|(key, constraint)| constraint.values().chain([key]));
        let bytes = texts.map(|text| text.len() + 1).sum();
        let has_long_list = (constraints.iter()).any(|(_, c)| c.values().count() > SHORT_LIST);
        let sort = |(key, constraint): (&Name, &Constraint)| {
            let mut sorted = constraint.clone();
            sorted
                .one_of
                .iter_mut()
                .for_each(|values| values.sort_unstable());
            sorted.not_in.sort_unstable();
            (key.clone(), sorted)
        };
        let mut hasher = Blake3(blake3::Hasher::new());
        constraints.hash(&mut hasher);
        Self(Some(Arc::new(Shared {
            sorted: has_long_list.then(|| constraints.iter().map(sort).collect()),
            digest: hasher.digest(),
            bytes,
            substrings: constraints.iter().map(|(_, it)| it.matches.len()).sum(),
            constraints,
            reference: None,
        })))
    }
}

impl<K: Into<Name>> FromIterator<(K, Constraint)> for LabelSelector {
    fn from_iter<I: IntoIterator<Item = (K, Constraint)>>(entries: I) -> Self {
        Map::from_iter(entries).into()
    }
}

struct Blake3(blake3::Hasher);

impl Blake3 {
    fn digest(&self) -> u128 {
        let mut bytes = [0; 16];
        self.0.finalize_xof().fill(&mut bytes);
        u128::from_le_bytes(bytes)
    }
}

impl Hasher for Blake3 {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.digest() as u64
    }
}

impl PartialEq for LabelSelector {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for LabelSelector {}

impl Hash for LabelSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest().hash(state);
    }
}

impl Ord for LabelSelector {
    fn cmp(&self, other: &Self) -> Ordering {
        match self == other {
            true => Ordering::Equal,
            false => self.constraints().cmp(&other.constraints()),
        }
    }
}

impl PartialOrd for LabelSelector {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for LabelSelector {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.reference() {
            Some(name) => to.serialize_str(name),
            None => to.collect_map(self.iter()),
        }
    }
}

impl<'de> Deserialize<'de> for LabelSelector {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Table(Map<Constraint>);
        impl<'de> Deserialize<'de> for Table {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                Map::read(from, |constraint: Constraint| constraint).map(Self)
            }
        }
        match Form::<IgnoredAny, Table>::deserialize(from)? {
            Form::Table(Table(constraints)) => Ok(constraints.into()),
            Form::Scalar(name) => Ok(Self::referring_to(name)),
            Form::List(_) => Err(D::Error::custom("write a table, such as { app = \"web\" }")),
        }
    }
}
