//! Which clusters' pods a policy's selector looks at.

use picket_model::{Kind, LabelSelector, Name, Selector};

use super::{CLUSTER_LABEL, Site};
use crate::schema::Matcher;

/// Pods as a policy names them, before it is settled in which clusters.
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
    pub fn matching(namespaces: Option<&Matcher>, pods: Option<&Matcher>) -> Self {
        let labels = |matcher: Option<&Matcher>| matcher.cloned().unwrap_or_default().0;
        Self {
            namespace_labels: labels(namespaces),
            labels: labels(pods),
            ..Self::default()
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        let namespace = Some(namespace.into());
        Self { namespace, ..self }
    }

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

impl Site<'_> {
    /// The pods that a policy of this cluster applies to: only ever those that it lists.
    pub fn subject(&self, pods: &PodQuery) -> Selector {
        pods.selector(Some(self.name()), None)
    }

    /// The pods that a policy of this cluster speaks of at the other end of a connection.
    pub fn peers(&self, pods: &PodQuery) -> Vec<Selector> {
        if pods.mentions_cluster() {
            return vec![pods.selector(None, None)];
        }
        let namesake = |peer| pods.selector(Some(peer), Some(self.name()));
        let own = std::iter::once(self.subject(pods));
        own.chain(self.namesakes.iter().map(namesake)).collect()
    }

    /// The nodes that a policy of this cluster speaks of.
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
