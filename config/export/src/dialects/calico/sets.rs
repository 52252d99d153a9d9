//! Finds the network sets that a selector matches, without testing every set.

use std::ops::Range;

use picket_model::{Cidr, Labels, Name};

use super::copies::distinct;
use crate::objects::Entry;
use crate::objects::calico::{Expression, Label, NetworkSet, Test};
use crate::world::budget::{Allowance, Metered, STEP};
use crate::world::{ClusterState, LabelledIndex, NAMESPACE_LABEL};

pub struct Sets<'a> {
    cluster: &'a ClusterState<'a>,
    /// In order of namespace.
    all: Vec<&'a Entry<NetworkSet>>,
    by_label: LabelledIndex<'a>,
    /// The positions of each namespace's sets, and the namespaces by their labels.
    namespaces: Vec<Range<usize>>,
    namespaces_by_label: LabelledIndex<'a>,
}

/// The addresses of the sets that a selector matches.
#[derive(Default)]
pub struct Selected {
    pub nets: Vec<Cidr>,
    /// Whether one of the sets is invalid, and so may hold any address.
    pub has_invalid: bool,
}

/// A list from one of the two indexes.
enum List<'a> {
    Sets(&'a [usize]),
    Namespaces(&'a [usize]),
}

impl<'a> Sets<'a> {
    pub fn new(cluster: &'a ClusterState<'a>) -> Self {
        let all = distinct(&cluster.inventory.calico_sets, |set| set.key.name.clone());
        let (mut namespaces, mut labels, mut start) = (Vec::new(), Vec::new(), 0);
        for sets in all.chunk_by(|a, b| a.key.namespace == b.key.namespace) {
            if let Some(theirs) = cluster.namespaces.get(sets[0].key.namespace.as_str()) {
                namespaces.push(start..start + sets.len());
                labels.push(theirs);
            }
            start += sets.len();
        }
        Self {
            cluster,
            by_label: LabelledIndex::new(all.iter().map(|set| &set.meta.labels)),
            all,
            namespaces,
            namespaces_by_label: LabelledIndex::new(labels),
        }
    }

    /// Lists that hold every set which `expression` matches. `None` stands for all sets.
    fn lists<'s>(&'s self, expression: &'s Expression) -> Option<Vec<List<'s>>> {
        let having = |index: &'s LabelledIndex<'s>, key: &'s str, test: &'s Test| match test {
            Test::OneOf(values) => values
                .iter()
                .map(|it| index.having(key, Some(it)))
                .collect(),
            _ => vec![index.having(key, None)],
        };
        let in_namespaces = |key, test| {
            let lists = having(&self.namespaces_by_label, key, test).into_iter();
            lists.map(List::Namespaces).collect()
        };
        match expression {
            Expression::Test(label, test) => Some(match label {
                Label::Own(key) => {
                    let lists = having(&self.by_label, key, test).into_iter();
                    lists.map(List::Sets).collect()
                }
                Label::Namespace => in_namespaces(NAMESPACE_LABEL, test),
                Label::OfNamespace(key) => in_namespaces(key, test),
                Label::Account | Label::OfAccount(_) => Vec::new(),
            }),
            Expression::Not(_) => None,
            Expression::And(all) => (all.iter().filter_map(|it| self.lists(it)))
                .min_by_key(|lists| lists.iter().map(|it| self.estimate(it)).sum::<usize>()),
            Expression::Or(any) => any.iter().try_fold(Vec::new(), |mut lists, it| {
                lists.append(&mut self.lists(it)?);
                Some(lists)
            }),
        }
    }

    /// About how many sets `list` leads to, in constant time.
    fn estimate(&self, list: &List<'_>) -> usize {
        match list {
            List::Sets(sets) => sets.len(),
            List::Namespaces([]) => 0,
            List::Namespaces(all) => all.len() * self.namespaces[all[0]].len(),
        }
    }

    fn candidates(
        &self,
        expression: &Expression,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<usize>> {
        let (mut found, test) = (Vec::new(), expression.nodes() * STEP);
        let mut add = |sets: Range<usize>| {
            allowance.spend(sets.len().saturating_mul(test))?;
            found.extend(sets);
            Ok(())
        };
        let Some(lists) = self.lists(expression) else {
            return add(0..self.all.len()).map(|()| found);
        };
        for list in lists {
            match list {
                List::Sets(sets) => sets.iter().try_for_each(|&at| add(at..at + 1))?,
                List::Namespaces(all) => {
                    (all.iter()).try_for_each(|&at| add(self.namespaces[at].clone()))?;
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    pub fn select(&self, expression: &Expression, allowance: &Allowance<'_>) -> Metered<Selected> {
        let mut selected = Selected::default();
        if self.all.is_empty() {
            return Ok(selected);
        }
        for at in self.candidates(expression, allowance)? {
            let set = self.all[at];
            let namespace = self.cluster.namespaces.get(set.key.namespace.as_str());
            let of_namespace = |key: &str| namespace.and_then(|it: &Labels| it.get(key));
            let value = |label: &Label| match label {
                Label::Own(key) => set.meta.label(key),
                Label::Namespace => of_namespace(NAMESPACE_LABEL).map(Name::as_str),
                Label::OfNamespace(key) => of_namespace(key).map(Name::as_str),
                Label::Account | Label::OfAccount(_) => None,
            };
            match &set.spec.nets {
                _ if !expression.holds(&value) => {}
                Some(nets) => {
                    allowance.spend(size_of_val(nets.as_slice()))?;
                    selected.nets.extend(nets);
                }
                None => selected.has_invalid = true,
            }
        }
        Ok(selected)
    }
}
