//! Limits how many objects, and how many bytes, one cluster can make the exporter hold.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use picket_export::{Key, Kind};
use serde_json::value::RawValue;

use super::object::ApiObject;

/// Of one kind in one cluster. Kubernetes is designed for up to 150,000 pods.
pub const MAX_OBJECTS: usize = 500_000;
/// Of all kinds in one cluster, as [`stored_size`] counts them.
const MAX_CLUSTER_BYTES: usize = 1 << 30;
/// Added to each object's size, so that millions of tiny objects reach the limit too.
const OBJECT_OVERHEAD: usize = 512;

pub fn stored_size(json: &RawValue) -> usize {
    json.get().len() + OBJECT_OVERHEAD
}

pub fn check_cluster_size(bytes: usize) -> Result<()> {
    ensure!(
        bytes <= MAX_CLUSTER_BYTES,
        "the cluster has more than {} MiB of objects, the limit",
        MAX_CLUSTER_BYTES >> 20
    );
    Ok(())
}

/// The sum over a cluster's [`Budget`]s.
pub type ClusterBytes = Rc<Cell<usize>>;

/// Counts the objects of one kind.
pub struct Budget {
    limit: usize,
    total: usize,
    sizes: HashMap<Key, usize>,
    cluster: ClusterBytes,
}

impl Budget {
    pub fn new(kind: Kind, cluster: &ClusterBytes) -> Self {
        let mebibytes = match kind {
            Kind::Pod => 512,
            kind if kind.is_policy() => 64,
            _ => 256,
        };
        Self {
            limit: mebibytes << 20,
            total: 0,
            sizes: HashMap::new(),
            cluster: cluster.clone(),
        }
    }

    /// Returns whether the object is new.
    pub fn add(&mut self, object: &ApiObject) -> Result<bool> {
        let is_new = !self.remove(object.key());
        let size = stored_size(&object.json);
        self.sizes.insert(object.key().clone(), size);
        self.total += size;
        self.cluster.update(|bytes| bytes + size);
        ensure!(
            self.sizes.len() <= MAX_OBJECTS,
            "more than {MAX_OBJECTS} objects, the limit"
        );
        ensure!(
            self.total - self.sizes.len() * OBJECT_OVERHEAD <= self.limit,
            "more than {} MiB of objects, the limit",
            self.limit >> 20
        );
        check_cluster_size(self.cluster.get())?;
        Ok(is_new)
    }

    /// Returns whether the object was counted.
    pub fn remove(&mut self, key: &Key) -> bool {
        let Some(size) = self.sizes.remove(key) else {
            return false;
        };
        self.total -= size;
        self.cluster.update(|bytes| bytes - size);
        true
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.cluster.update(|bytes| bytes - self.total);
    }
}

#[cfg(test)]
mod tests {
    use picket_export::ClusterConfig;
    use serde_json::json;

    use super::*;

    fn pod(name: &str) -> ApiObject {
        let object = json!({ "metadata": { "name": name } });
        ApiObject::new(Kind::Pod, "v1", object, &ClusterConfig::default()).unwrap()
    }

    #[test]
    fn each_object_counts_once_towards_the_limit_of_its_kind() {
        let [a, b, c] = ["a", "b", "c"].map(pod);
        let mut budget = Budget::new(Kind::Pod, &ClusterBytes::default());
        budget.limit = 2 * a.json.get().len();
        assert_eq!(
            [&a, &a, &b].map(|pod| budget.add(pod).unwrap()),
            [true, false, true]
        );
        budget.remove(a.key());
        assert!(budget.add(&c).unwrap());
        assert!(budget.add(&a).is_err());
    }

    #[test]
    fn kinds_share_the_limit_of_their_cluster() {
        let (a, cluster) = (pod("a"), ClusterBytes::default());
        cluster.set(MAX_CLUSTER_BYTES - stored_size(&a.json));
        let mut first = Budget::new(Kind::Pod, &cluster);
        first.add(&a).unwrap();
        assert!(Budget::new(Kind::Node, &cluster).add(&a).is_err());
        drop(first);
        assert!(Budget::new(Kind::Node, &cluster).add(&a).is_ok());
    }
}
