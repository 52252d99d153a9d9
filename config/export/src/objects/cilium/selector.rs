//! Cilium's selectors. A key may have a source such as `k8s:`, and Cilium derives some labels itself.

use std::collections::BTreeMap;

use picket_model::{Constraint, LabelSelector};

use crate::objects::labels::{CLUSTER_LABEL, NAMESPACE_LABEL, SERVICE_ACCOUNT_LABEL};
use crate::objects::pod_query::PodQuery;
use crate::objects::schema::KubeSelector;

const NAMESPACE: &str = "io.kubernetes.pod.namespace";
const NAMESPACE_LABELS: &str = "io.cilium.k8s.namespace.labels.";
const SERVICE_ACCOUNT: &str = "io.cilium.k8s.policy.serviceaccount";
const CLUSTER: &str = "io.cilium.k8s.policy.cluster";
/// Cilium drops a pod's own labels that start with this.
const DERIVED: &str = "io.cilium.k8s";

/// Several keys of a selector may stand for one label.
type Constraints<'a> = BTreeMap<&'a str, Constraint>;

/// The subjects of a policy in `namespace`, which is empty for a cluster-wide one. `None` if the
/// selector requires a label that no pod has.
pub fn subjects(selector: &KubeSelector, namespace: &str) -> Option<PodQuery> {
    let pods = pods(selector)?;
    Some(match namespace {
        "" => pods,
        own => pods.within(own),
    })
}

/// Like [`subjects`], but a selector that mentions namespaces may leave the policy's own.
pub fn peers(selector: &KubeSelector, namespace: &str) -> Option<PodQuery> {
    let pods = pods(selector)?;
    Some(match namespace {
        own if !own.is_empty() && pods.namespace_labels.is_empty() => pods.within(own),
        _ => pods,
    })
}

fn pods(selector: &KubeSelector) -> Option<PodQuery> {
    let (mut labels, mut namespaces) = (Constraints::new(), Constraints::new());
    for (key, constraint) in selector.0.iter() {
        let key = without_source(key, "k8s");
        let entry = match (key, key.and_then(|it| it.strip_prefix(NAMESPACE_LABELS))) {
            (_, Some(key)) => namespaces.entry(key),
            (Some(NAMESPACE), _) => namespaces.entry(NAMESPACE_LABEL),
            (Some(SERVICE_ACCOUNT), _) => labels.entry(SERVICE_ACCOUNT_LABEL),
            (Some(CLUSTER), _) => labels.entry(CLUSTER_LABEL),
            (Some(key), _) if !key.starts_with(DERIVED) => labels.entry(key),
            _ if constraint.admits(None) => continue,
            _ => return None,
        };
        entry.or_default().require(constraint);
    }
    Some(PodQuery {
        labels: labels.into_iter().collect(),
        namespace_labels: namespaces.into_iter().collect(),
        ..PodQuery::default()
    })
}

/// The selector for objects whose labels Cilium gives the source `source`. `None` if it requires a
/// label of another source.
pub fn of_source(selector: &KubeSelector, source: &str) -> Option<LabelSelector> {
    let mut labels = Constraints::new();
    for (key, constraint) in selector.0.iter() {
        let key = match without_source(key, source).or(without_source(key, "k8s")) {
            Some(CLUSTER) => CLUSTER_LABEL,
            Some(key) => key,
            None if constraint.admits(None) => continue,
            None => return None,
        };
        labels.entry(key).or_default().require(constraint);
    }
    Some(labels.into_iter().collect())
}

/// The name in the `reserved:NAME` label that the selector requires, unless it requires another
/// label too.
pub fn reserved_name(selector: &KubeSelector) -> Option<&str> {
    let mut required = selector.0.iter().filter(|(_, it)| !it.admits(None));
    match (required.next(), required.next()) {
        (Some((key, constraint)), None) if constraint.admits(Some("")) => {
            key.strip_prefix("reserved:")
        }
        _ => None,
    }
}

fn without_source<'a>(key: &'a str, source: &str) -> Option<&'a str> {
    match key.split_once(':') {
        Some((written, key)) => (written == source || written == "any").then_some(key),
        None => Some(key),
    }
}
