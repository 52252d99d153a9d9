//! One object as a cluster reported it.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use picket_export::{ClusterConfig, Invalid, Key, Kind, Object};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// etcd stores at most 1.5 MiB an object, which JSON's escapes can make six times as long.
pub const MAX_OBJECT_BYTES: usize = 10 << 20;
/// Of one kind in one cluster. Kubernetes is made for 150,000 pods.
const MAX_OBJECTS: usize = 500_000;

/// An object, valid or not, beside the text that it can be parsed from again.
pub struct Reported {
    pub parsed: Result<Object, Box<Invalid>>,
    pub version: &'static str,
    pub json: Box<RawValue>,
}

impl Reported {
    pub fn new(
        kind: Kind,
        version: &'static str,
        mut object: Value,
        cluster: &ClusterConfig,
    ) -> Result<Self> {
        trim(kind, &mut object);
        Ok(Self {
            parsed: Object::parse(kind, version, &object, cluster),
            version,
            json: serde_json::value::to_raw_value(&object)?,
        })
    }

    pub fn key(&self) -> &Key {
        match &self.parsed {
            Ok(object) => &object.key,
            Err(invalid) => &invalid.key,
        }
    }
}

/// Parses an object's text. A tenant can nest a custom resource deeper than the parser goes: that
/// makes this one object invalid, not the list that it is in.
pub fn decode(text: &RawValue) -> Result<Value> {
    #[derive(Deserialize)]
    struct Head {
        metadata: Metadata,
    }
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        name: String,
        namespace: Option<String>,
        resource_version: Option<String>,
        labels: Option<BTreeMap<String, String>>,
    }
    let text = text.get();
    ensure!(
        text.len() <= MAX_OBJECT_BYTES,
        "an object is larger than {} MiB, the limit",
        MAX_OBJECT_BYTES >> 20
    );
    serde_json::from_str(text).or_else(|_| {
        let head = serde_json::from_str::<Head>(text)
            .ok()
            .context("an object has no name")?;
        Ok(json!({ "metadata": head.metadata, "spec": "nested too deeply to read" }))
    })
}

/// Removes the bulk that no verdict depends on. A pod's commands and environment may hold secrets,
/// and must not reach our disk.
fn trim(kind: Kind, object: &mut Value) {
    remove(object.get_mut("metadata"), &["managedFields"]);
    let applied = ["kubectl.kubernetes.io/last-applied-configuration"];
    remove(object.pointer_mut("/metadata/annotations"), &applied);
    let statuses = [
        "conditions",
        "containerStatuses",
        "initContainerStatuses",
        "images",
    ];
    let pod = match kind {
        Kind::Pod => "/spec",
        Kind::Node | Kind::ReplicaSet | Kind::Job => "/spec/template/spec",
        _ => return,
    };
    remove(object.get_mut("status"), &statuses);
    let bulk = ["affinity", "ephemeralContainers", "tolerations", "volumes"];
    remove(object.pointer_mut(pod), &bulk);
    for list in ["containers", "initContainers"] {
        let containers = object
            .pointer_mut(pod)
            .and_then(|spec| spec.get_mut(list)?.as_array_mut());
        for container in containers
            .into_iter()
            .flatten()
            .filter_map(Value::as_object_mut)
        {
            container.retain(|key, _| matches!(key.as_str(), "name" | "ports" | "restartPolicy"));
        }
    }
}

fn remove(table: Option<&mut Value>, keys: &[&str]) {
    if let Some(Value::Object(table)) = table {
        table.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Counts what one kind of one cluster makes us hold.
pub struct Budget {
    limit: usize,
    total: usize,
    sizes: HashMap<Key, usize>,
}

impl Budget {
    pub fn new(kind: Kind) -> Self {
        let mebibytes = match kind {
            Kind::Pod => 512,
            kind if kind.is_policy() => 64,
            _ => 256,
        };
        Self {
            limit: mebibytes << 20,
            total: 0,
            sizes: HashMap::new(),
        }
    }

    /// Returns whether the object is new.
    pub fn add(&mut self, object: &Reported) -> Result<bool> {
        let size = object.json.get().len();
        let earlier = self.sizes.insert(object.key().clone(), size);
        self.total = self.total + size - earlier.unwrap_or(0);
        ensure!(
            self.sizes.len() <= MAX_OBJECTS,
            "more than {MAX_OBJECTS} objects, the limit"
        );
        ensure!(
            self.total <= self.limit,
            "more than {} MiB of objects, the limit",
            self.limit >> 20
        );
        Ok(earlier.is_none())
    }

    pub fn remove(&mut self, key: &Key) {
        self.total -= self.sizes.remove(key).unwrap_or(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_counts_each_object_once_and_refuses_past_its_limit() {
        let [a, b, c] = ["a", "b", "c"].map(|name| {
            let object = json!({ "metadata": { "name": name } });
            Reported::new(Kind::Pod, "v1", object, &ClusterConfig::default()).unwrap()
        });
        let mut budget = Budget::new(Kind::Pod);
        budget.limit = 2 * a.json.get().len();
        assert_eq!(
            [&a, &a, &b].map(|pod| budget.add(pod).unwrap()),
            [true, false, true]
        );
        budget.remove(a.key());
        assert!(budget.add(&c).unwrap());
        assert!(budget.add(&a).is_err());
    }
}
