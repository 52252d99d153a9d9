//! The peer field `namespaces`. Its peers depend on the subject's namespace, so the subjects are
//! split into groups that agree on the labels in question, and each group gets a rule.

use std::collections::BTreeSet;

use picket_model::{Constraint, LabelSelector, Labels, Name};

use super::members::narrowed;
use crate::objects::PodQuery;
use crate::world::budget::{Allowance, Metered, STEP, text_size};
use crate::world::{ClusterState, LabelledIndex, NAMESPACE_LABEL};

pub struct Namespaces<'a> {
    cluster: &'a ClusterState<'a>,
    labels: Vec<&'a Labels>,
    index: LabelledIndex<'a>,
}

impl<'a> Namespaces<'a> {
    pub fn new(cluster: &'a ClusterState<'a>) -> Self {
        Self {
            cluster,
            labels: cluster.namespaces.values().collect(),
            index: LabelledIndex::new(cluster.namespaces.values()),
        }
    }

    /// The labels of each namespace that `subjects` selects.
    fn selected(&self, subjects: &PodQuery, allowance: &Allowance<'_>) -> Metered<Vec<&'a Labels>> {
        let wanted = &subjects.namespace_labels;
        let mut all: Vec<_> = match &subjects.namespace {
            Some(name) => Vec::from_iter(self.cluster.namespaces.get(name.as_str())),
            None => (self.index.candidates(wanted).iter())
                .map(|&at| self.labels[at])
                .collect(),
        };
        allowance.spend(wanted.bytes() + all.len() * (1 + wanted.len()) * STEP)?;
        all.retain(|labels| wanted.matches(labels));
        Ok(all)
    }

    /// Pairs of some of the `subjects` and their peers: the pods with `labels` whose namespace has
    /// the same values for `keys`. A subject whose namespace lacks one of the keys has no peers.
    pub fn pairs(
        &self,
        subjects: &PodQuery,
        keys: &[Name],
        labels: &LabelSelector,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<(PodQuery, PodQuery)>> {
        let selected = self.selected(subjects, allowance)?;
        let query = |labels: &LabelSelector, namespace_labels| PodQuery {
            labels: labels.clone(),
            namespace_labels,
            ..PodQuery::default()
        };
        if keys.is_empty() {
            let names = selected.iter().filter_map(|it| it.get(NAMESPACE_LABEL));
            let at = |labels, name: &Name| query(labels, LabelSelector::default()).within(name);
            return Ok(names
                .map(|it| (at(&subjects.labels, it), at(labels, it)))
                .collect());
        }
        allowance.spend(selected.len().saturating_mul(keys.len() * STEP))?;
        let values = |labels: &'a Labels| keys.iter().map(|key| labels.get(key)).collect();
        let groups: BTreeSet<Vec<&Name>> = selected.into_iter().filter_map(values).collect();
        let pair = |values: Vec<&Name>| {
            let text = keys.iter().chain(values.iter().copied()).map(Name::as_str);
            allowance.spend(text_size(text) + subjects.namespace_labels.bytes())?;
            let same =
                || (keys.iter().zip(&values)).map(|(k, &v)| (&**k, Constraint::one_of([&**v])));
            let subjects = PodQuery {
                namespace_labels: narrowed(&subjects.namespace_labels, same()),
                ..subjects.clone()
            };
            Ok((subjects, query(labels, same().collect())))
        };
        groups.into_iter().map(pair).collect()
    }
}
