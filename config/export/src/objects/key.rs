//! The name of an object.

use std::fmt;

use compact_str::format_compact;
use picket_model::Name;
use serde_json::Value;

use super::field;
use super::kinds::{Kind, Scope};
use super::schema::clip;

/// Names an object within its cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for a cluster-scoped object.
    pub namespace: Name,
    pub name: Name,
    pub kind: Kind,
}

impl Key {
    /// The key of `object`, whether it is valid or not.
    pub fn of(kind: Kind, object: &Value) -> Self {
        let text = |key| {
            let found = field::optional::<Name>(&object["metadata"], key);
            found
                .ok()
                .flatten()
                .filter(|text| !text.is_empty())
                .map(clip)
        };
        let namespace = match kind.scope() {
            Scope::Namespaced => text("namespace").or(Some("default".into())),
            Scope::Cluster => text("namespace").filter(|_| kind == Kind::TrafficPermission),
        };
        let name = text("name").or_else(|| text("generateName"));
        Self {
            namespace: namespace.unwrap_or_default(),
            name: name.unwrap_or_default(),
            kind,
        }
    }

    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            kind,
        }
    }

    /// How rules and notices name the object: `NetworkPolicy east/shop/web`.
    pub fn origin(&self, cluster: &str) -> Name {
        let kind = self.kind.title();
        match self.namespace.as_str() {
            "" => format_compact!("{kind} {cluster}/{}", self.name),
            namespace => format_compact!("{kind} {cluster}/{namespace}/{}", self.name),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind.title(), self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.title(), self.name),
        }
    }
}
