//! A policy's selection of pods.

use picket_model::{LabelSelector, Name};

use super::key::Key;
use super::schema::KubeSelector;

/// The pods that a policy selects. `world` decides in which clusters to look for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodQuery {
    pub namespace: Option<Name>,
    pub namespace_labels: LabelSelector,
    /// Namespaces to leave out.
    pub except_namespaces: Vec<LabelSelector>,
    pub labels: LabelSelector,
    pub tags: Vec<Name>,
}

impl PodQuery {
    /// A missing selector matches everything.
    pub fn matching(namespaces: Option<&KubeSelector>, pods: Option<&KubeSelector>) -> Self {
        let labels = |matcher: Option<&KubeSelector>| matcher.cloned().unwrap_or_default().0;
        Self {
            namespace_labels: labels(namespaces),
            labels: labels(pods),
            ..Self::default()
        }
    }

    /// Every pod that the policy `key` could apply to.
    pub fn reach_of(key: &Key) -> Self {
        Self {
            namespace: Some(key.namespace.clone()).filter(|it| !it.is_empty()),
            ..Self::default()
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        let namespace = Some(namespace.into());
        Self { namespace, ..self }
    }
}
