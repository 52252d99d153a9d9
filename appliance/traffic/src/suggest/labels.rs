//! Finds a label selector for a workload, from the labels of its pods.

use std::collections::{BTreeMap, BTreeSet};

use picket_model::Labels;

pub type Pairs<'a> = BTreeMap<&'a str, &'a str>;

/// Labels that a controller gives each pod, revision or run, or that a release changes.
const PASSING: [&str; 11] = [
    "app.kubernetes.io/version",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    "controller-uid",
    "helm.sh/chart",
    "job-name",
    "pod-template-generation",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
    "version",
];
const PASSING_PREFIXES: [&str; 5] = [
    "batch.kubernetes.io/",
    "picket.internal/",
    "security.istio.io/",
    "service.istio.io/",
    "topology.kubernetes.io/",
];

/// The labels that a workload's next pod will probably have too.
pub fn lasting(labels: &Labels) -> Pairs<'_> {
    let lasts = |key: &str| {
        !PASSING.contains(&key) && !PASSING_PREFIXES.iter().any(|it| key.starts_with(it))
    };
    labels.pairs().filter(|(key, _)| lasts(key)).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSelector<'a> {
    pub labels: Pairs<'a>,
    /// Keys that the pods must not have.
    pub absent: BTreeSet<&'a str>,
}

impl<'a> PodSelector<'a> {
    /// Selects what the pods with `own` labels have in common.
    pub fn of(own: &[&'a Labels]) -> Self {
        let mut labels = own.first().map(|it| lasting(it)).unwrap_or_default();
        labels.retain(|key, value| {
            own.iter()
                .all(|it| it.get(key).is_some_and(|it| it == value))
        });
        let absent = BTreeSet::new();
        Self { labels, absent }
    }

    /// Narrows it so that it does not select `other`. False if no label can do that.
    pub fn exclude(&mut self, other: &'a Labels, own: &[&Labels]) -> bool {
        let has = |(key, value): (&&str, &&str)| other.get(key).is_some_and(|it| it == value);
        if !self.labels.iter().all(has) || self.absent.iter().any(|key| other.get(key).is_some()) {
            return true;
        }
        let mut keys = lasting(other).into_keys();
        let key = keys.find(|key| own.iter().all(|it| it.get(key).is_none()));
        self.absent.extend(key);
        key.is_some()
    }
}
