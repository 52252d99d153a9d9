//! Turns a policy's selection into selectors, which say in which clusters to look.

use picket_model::{Kind, LabelSelector, Name, Selector};

use super::cluster::{CLUSTER_LABEL, ClusterState};
use crate::objects::PodQuery;

impl PodQuery {
    fn mentions_cluster(&self) -> bool {
        let selectors = [&self.namespace_labels, &self.labels].into_iter();
        let mut selectors = selectors.chain(&self.except_namespaces);
        selectors.any(|selector| selector.get(CLUSTER_LABEL).is_some())
    }

    fn selector(&self, listed_in: Option<&Name>, namespaces_from: Option<&Name>) -> Selector {
        let scope = Selector {
            kind: listed_in.is_none().then_some(Kind::Pod),
            listed_in: listed_in.cloned(),
            namespaces_from: namespaces_from.cloned(),
            ..Selector::default()
        };
        let except = |labels: &LabelSelector| Selector {
            namespace_labels: labels.clone(),
            ..scope.clone()
        };
        Selector {
            namespace: self.namespace.clone(),
            namespace_labels: self.namespace_labels.clone(),
            labels: self.labels.clone(),
            tags: self.tags.clone(),
            except: self.except_namespaces.iter().map(except).collect(),
            ..scope
        }
    }
}

impl ClusterState<'_> {
    /// Selects the pods that a policy of this cluster applies to. They are always pods that this
    /// cluster lists.
    pub fn subject(&self, pods: &PodQuery) -> Selector {
        pods.selector(Some(self.name()), None)
    }

    /// Selects the pods that a policy of this cluster names as peers.
    pub fn peers(&self, pods: &PodQuery) -> Vec<Selector> {
        if pods.mentions_cluster() {
            return vec![pods.selector(None, None)];
        }
        let namesake = |peer| pods.selector(Some(peer), Some(self.name()));
        let own = std::iter::once(self.subject(pods));
        own.chain(self.sameness_peers.iter().map(namesake))
            .collect()
    }

    /// Selects the nodes that a policy of this cluster names as peers.
    pub fn nodes(&self, labels: &LabelSelector) -> Selector {
        let is_local = labels.get(CLUSTER_LABEL).is_none();
        Selector {
            kind: Some(Kind::Node),
            listed_in: is_local.then(|| self.name().clone()),
            labels: labels.clone(),
            ..Selector::default()
        }
    }
}
