//! The labels of each declared namespace.

use hashbrown::HashMap;
use picket_model::{Labels, Name, Policy};

#[derive(Default, PartialEq)]
pub(crate) struct Namespaces(HashMap<Name, HashMap<Name, Labels>>);

impl Namespaces {
    pub fn of(policy: &Policy) -> Self {
        let mut all = Self::default();
        for namespace in policy.namespaces() {
            let cluster = all.0.entry(namespace.cluster.clone()).or_default();
            cluster.insert(namespace.name.clone(), namespace.labels.clone());
        }
        all
    }

    pub fn labels(&self, cluster: &str, namespace: &str) -> Option<&Labels> {
        self.0.get(cluster)?.get(namespace)
    }
}
