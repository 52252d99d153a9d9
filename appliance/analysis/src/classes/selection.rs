//! Finds the samples that each selector matches, without trying every selector on every sample.
//!
//! A selector has two parts: address ranges, and a condition on the endpoint. The ranges are looked
//! up in a sorted list. For the condition, an inverted index gives candidates, and the reference
//! evaluator confirms each one.

use std::borrow::Cow;
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{Cidr, LabelSelector, Labels, Selector, Stage};
use picket_policy::{ClusterId, Location, Snapshot, reference};
use roaring::{MultiOps, RoaringBitmap};

use super::spans::between;
use crate::limit::{Budget, TooLarge};

/// The cost of trying one selector on one sample.
const MATCH_COST: u64 = 20;

/// Something that one of a sample's identities has, and that a selector may require.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Feature<'a> {
    ListedIn(&'a str),
    Namespace(&'a str),
    Name(&'a str),
    Tag(&'a str),
    Label(&'a str, &'a str),
    /// A label of the namespace with that name in any cluster, because `namespaces_from` reads
    /// another cluster's namespace.
    NamespaceLabel(&'a str, &'a str),
}

/// The cluster whose remapped addresses the ranges use. `None` means real addresses.
pub(super) type View = Option<ClusterId>;

pub(super) struct Selection<'a> {
    snapshot: &'a Snapshot,
    locations: &'a [Location],
    everything: RoaringBitmap,
    index: HashMap<Feature<'a>, RoaringBitmap>,
    by_address: HashMap<View, Vec<(IpAddr, u32)>>,
    ranges: HashMap<(View, Cidr), RoaringBitmap>,
    /// Caches the conditions of selectors that also have ranges. Many selectors share a condition.
    conditions: HashMap<Selector, RoaringBitmap>,
}

impl<'a> Selection<'a> {
    pub fn new(snapshot: &'a Snapshot, locations: &'a [Location]) -> Self {
        Self {
            snapshot,
            locations,
            everything: (0..locations.len() as u32).collect(),
            index: index(snapshot, locations),
            by_address: HashMap::new(),
            ranges: HashMap::new(),
            conditions: HashMap::new(),
        }
    }

    pub fn samples(
        &mut self,
        selector: &'a Selector,
        view: View,
        budget: &mut Budget,
    ) -> Result<RoaringBitmap, TooLarge> {
        if !selector.has_ranges() {
            return self.matching(selector, selector, budget);
        }
        let mut samples = match selector.cidr {
            Some(range) => self.in_range(view, range, budget)?.clone(),
            None => self.everything.clone(),
        };
        for hole in selector.except.iter().filter_map(Selector::as_cidr) {
            samples -= self.in_range(view, hole, budget)?;
        }
        let condition = selector.without_ranges();
        if !self.conditions.contains_key(&condition) {
            let matching = self.matching(&condition, selector, budget)?;
            self.conditions.insert(condition.clone(), matching);
        }
        Ok(samples & &self.conditions[&condition])
    }

    fn in_range(
        &mut self,
        view: View,
        range: Cidr,
        budget: &mut Budget,
    ) -> Result<&RoaringBitmap, TooLarge> {
        let sorted = self.by_address.entry(view).or_insert_with(|| {
            let seen = |p: &Location| view.map_or(p.address(), |v| self.snapshot.seen_by(v, p));
            let mut sorted: Vec<(IpAddr, u32)> = self.locations.iter().map(seen).zip(0..).collect();
            sorted.sort_unstable();
            sorted
        });
        let inside = between(sorted, range, |&(address, _)| address);
        if !self.ranges.contains_key(&(view, range)) {
            budget.spend(inside.len() as u64 * 4)?;
        }
        let samples = self.ranges.entry((view, range));
        Ok(samples.or_insert_with(|| inside.iter().map(|&(_, sample)| sample).collect()))
    }

    /// The samples that meet `condition`, which is `selector` without its ranges.
    fn matching(
        &self,
        condition: &Selector,
        selector: &'a Selector,
        budget: &mut Budget,
    ) -> Result<RoaringBitmap, TooLarge> {
        let having = |features: Vec<Feature<'a>>| {
            let mut sets = features.iter().filter_map(|f| self.index.get(f));
            match features.len() {
                1 => sets.next().map_or_else(Cow::default, Cow::Borrowed),
                _ => Cow::Owned(sets.union()),
            }
        };
        let required: Vec<_> = requirements(selector).into_iter().map(having).collect();
        let candidates = required
            .iter()
            .map(|set| &**set)
            .min_by_key(|set| set.len());
        let mut candidates = candidates.unwrap_or(&self.everything).clone();
        required.iter().for_each(|set| candidates &= &**set);
        budget.spend(candidates.len() * MATCH_COST)?;
        // The stage affects only ranges, and `condition` has none, so any stage works.
        let stage: &Stage = &self.snapshot.policy().stages()[0];
        let meets = |&sample: &u32| {
            reference::selects(
                self.snapshot,
                stage,
                condition,
                &self.locations[sample as usize],
            )
        };
        Ok(candidates.iter().filter(meets).collect())
    }
}

/// Lists of features. A sample can match the selector only if it has a feature from each list.
fn requirements<'a>(selector: &'a Selector) -> Vec<Vec<Feature<'a>>> {
    let exact = [
        selector.listed_in.as_deref().map(Feature::ListedIn),
        selector.namespace.as_deref().map(Feature::Namespace),
        selector.name.as_deref().map(Feature::Name),
    ];
    let tags = selector.tags.iter().map(|tag| Feature::Tag(tag));
    let labels = |wanted: &'a LabelSelector, feature: fn(&'a str, &'a str) -> Feature<'a>| {
        wanted.iter().filter_map(move |(key, constraint)| {
            let values = constraint.one_of.as_ref()?.iter();
            Some(values.map(|value| feature(key, value)).collect())
        })
    };
    (exact.into_iter().flatten().chain(tags).map(|one| vec![one]))
        .chain(labels(&selector.labels, Feature::Label))
        .chain(labels(&selector.namespace_labels, Feature::NamespaceLabel))
        .collect()
}

fn index<'a>(
    snapshot: &'a Snapshot,
    locations: &[Location],
) -> HashMap<Feature<'a>, RoaringBitmap> {
    let mut labels_by_namespace = HashMap::<&str, Vec<&Labels>>::new();
    for namespace in snapshot.policy().namespaces() {
        labels_by_namespace
            .entry(&namespace.name)
            .or_default()
            .push(&namespace.labels);
    }
    let mut index = HashMap::<Feature, RoaringBitmap>::new();
    for (location, sample) in locations.iter().zip(0..) {
        let mut add = |feature| {
            index.entry(feature).or_default().insert(sample);
        };
        for id in snapshot
            .endpoint(location)
            .into_iter()
            .flat_map(|e| e.identities())
        {
            add(Feature::ListedIn(id.listed_in));
            add(Feature::Namespace(id.namespace));
            add(Feature::Name(id.name));
            id.tags.iter().for_each(|tag| add(Feature::Tag(tag)));
            id.labels
                .iter()
                .for_each(|(k, v)| add(Feature::Label(k, v)));
            for labels in labels_by_namespace.get(id.namespace).into_iter().flatten() {
                labels
                    .iter()
                    .for_each(|(k, v)| add(Feature::NamespaceLabel(k, v)));
            }
        }
    }
    index
}
