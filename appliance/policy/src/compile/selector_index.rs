//! Finds the conditions that an endpoint meets without trying them all.
//!
//! Each selector is filed under two facts that whoever matches it must show: one of the namespace
//! and one of the endpoint itself. An endpoint is tried only against the selectors filed under
//! its own facts. Facts are hashes; a collision adds a candidate and changes no result.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashSet};
use picket_model::{Endpoint, Identity, LabelSelector, Labels, Name, Selector};

use super::interner::Interner;
use crate::condition::Candidate;
use crate::tables::ConditionId;

/// A selector that would be filed under more pairs of facts is filed under single ones.
const MAX_PAIRS: usize = 64;

#[derive(Hash)]
enum Statement<'a> {
    Namespace(&'a str),
    NamespaceLabel(&'a str, Option<&'a str>),
    Name(&'a str),
    /// A label with this value, or given none, with any.
    Label(&'a str, Option<&'a str>),
    Tag(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fact(u64);

impl Fact {
    /// True of everyone.
    const NONE: Self = Self(0);
}

/// A selector's demands, each met by any one of its facts.
type Demands = Vec<Vec<Fact>>;

#[derive(Default)]
pub(super) struct SelectorIndex {
    hasher: DefaultHashBuilder,
    /// How many selectors demand each fact.
    demand: HashMap<Fact, u32>,
    /// A condition, and which of its selectors.
    filed: HashMap<(Fact, Fact), Vec<(ConditionId, u32)>>,
    label_keys: HashSet<Name>,
    names: HashSet<Name>,
    /// The clusters that some `namespaces_from` names.
    namespace_sources: HashSet<Name>,
}

impl SelectorIndex {
    pub fn new(conditions: &Interner<[Selector]>) -> Self {
        let mut index = Self::default();
        let mut selectors = Vec::new();
        for (id, alternatives) in conditions.iter() {
            for (selector, at) in alternatives.iter().zip(0..) {
                index.note_words(selector);
                let demands = index.demands(selector);
                for fact in demands.iter().flatten().flatten() {
                    *index.demand.entry(*fact).or_default() += 1;
                }
                selectors.push(((ConditionId(id), at), demands));
            }
        }
        for (selector, demands) in selectors {
            let mut rarest = demands.each_ref().map(|demands| index.rarest(demands));
            if rarest[0].len() * rarest[1].len() > MAX_PAIRS {
                rarest[usize::from(rarest[1].len() < rarest[0].len())] = &[Fact::NONE];
            }
            for &outer in rarest[0] {
                for &inner in rarest[1] {
                    index
                        .filed
                        .entry((outer, inner))
                        .or_default()
                        .push(selector);
                }
            }
        }
        index
    }

    fn note_words(&mut self, selector: &Selector) {
        (self.label_keys).extend(selector.labels.iter().map(|(key, _)| key.clone()));
        self.names.extend(selector.name.clone());
        self.namespace_sources
            .extend(selector.namespaces_from.clone());
        selector.except.iter().for_each(|e| self.note_words(e));
    }

    fn fact(&self, statement: Statement) -> Fact {
        Fact(self.hasher.hash_one(statement))
    }

    /// What `selector` demands of the namespace, and of the endpoint.
    fn demands<'a>(&self, selector: &'a Selector) -> [Demands; 2] {
        let labels = |wanted: &'a LabelSelector, state: fn(_, _) -> Statement<'a>| -> Demands {
            let demand = |(key, constraint): (&'a Name, &'a picket_model::Constraint)| {
                let fact = |value| self.fact(state(key.as_str(), value));
                match &constraint.one_of {
                    Some(values) => Some(values.iter().map(|v| fact(Some(v.as_str()))).collect()),
                    None => (constraint.exists == Some(true)).then(|| vec![fact(None)]),
                }
            };
            wanted.iter().filter_map(demand).collect()
        };
        let only = |statement| vec![self.fact(statement)];
        let mut outer = labels(&selector.namespace_labels, Statement::NamespaceLabel);
        outer.extend(
            selector
                .namespace
                .iter()
                .map(|n| only(Statement::Namespace(n))),
        );
        let mut inner = labels(&selector.labels, Statement::Label);
        inner.extend(selector.name.iter().map(|name| only(Statement::Name(name))));
        inner.extend(selector.tags.iter().map(|tag| only(Statement::Tag(tag))));
        [outer, inner]
    }

    fn rarest<'a>(&self, demands: &'a Demands) -> &'a [Fact] {
        let demand =
            |facts: &&Vec<Fact>| facts.iter().map(|f| u64::from(self.demand[f])).sum::<u64>();
        demands
            .iter()
            .min_by_key(demand)
            .map_or(&[Fact::NONE], Vec::as_slice)
    }

    /// The demanded facts that hold of the namespace, and of the endpoint.
    fn facts<'a>(&'a self, identity: Identity<'a>, candidate: Candidate<'a>) -> [Vec<Fact>; 2] {
        let labels = |labels: &'a Labels| {
            let both = |(key, value): (&'a Name, &'a Name)| {
                [(key.as_str(), Some(value.as_str())), (key.as_str(), None)]
            };
            labels.iter().flat_map(both)
        };
        let clusters = self
            .namespace_sources
            .iter()
            .map(Name::as_str)
            .chain([identity.listed_in]);
        let outer = clusters
            .filter_map(|cluster| candidate.namespaces.labels(cluster, identity.namespace))
            .flat_map(labels)
            .map(|(key, value)| Statement::NamespaceLabel(key, value))
            .chain([Statement::Namespace(identity.namespace)]);
        let inner = labels(identity.labels)
            .map(|(key, value)| Statement::Label(key, value))
            .chain(identity.tags.iter().map(|tag| Statement::Tag(tag)))
            .chain([Statement::Name(identity.name)]);
        [self.demanded(outer), self.demanded(inner)]
    }

    fn demanded<'a>(&self, statements: impl Iterator<Item = Statement<'a>>) -> Vec<Fact> {
        let facts = statements.map(|statement| self.fact(statement));
        (facts
            .filter(|fact| self.demand.contains_key(fact))
            .chain([Fact::NONE]))
        .collect()
    }

    /// The conditions that `candidate` meets, sorted.
    pub fn met_by(
        &self,
        candidate: Candidate,
        conditions: &Interner<[Selector]>,
    ) -> Vec<ConditionId> {
        let mut pairs = HashSet::<_>::from([(Fact::NONE, Fact::NONE)]);
        for identity in candidate
            .endpoint
            .into_iter()
            .flat_map(Endpoint::identities)
        {
            let [outer, inner] = self.facts(identity, candidate);
            pairs.extend(
                outer
                    .iter()
                    .flat_map(|&o| inner.iter().map(move |&i| (o, i))),
            );
        }
        let candidates = pairs
            .iter()
            .filter_map(|pair| self.filed.get(pair))
            .flatten();
        let holds = |(id, at): &&(ConditionId, u32)| {
            (conditions.get(id.0))
                .is_some_and(|selectors| candidate.meets(&selectors[*at as usize]))
        };
        let mut met: Vec<_> = candidates.filter(holds).map(|(id, _)| *id).collect();
        met.sort_unstable();
        met.dedup();
        met
    }

    /// Writes out all that a condition can see of `endpoint`. Replicas mostly come out alike.
    pub fn describe<'a>(&self, endpoint: &'a Endpoint, symbols: &mut Vec<Option<&'a str>>) {
        symbols.extend([endpoint.kind.as_str(), endpoint.owner()].map(Some));
        for identity in endpoint.identities() {
            let name = self.names.contains(identity.name).then_some(identity.name);
            symbols.extend([Some(identity.listed_in), Some(identity.namespace), name]);
            for (key, value) in identity.labels.iter() {
                if self.label_keys.contains(key) {
                    symbols.extend([Some(key.as_str()), Some(value.as_str())]);
                }
            }
            symbols.push(None);
            symbols.extend(identity.tags.iter().map(|tag| Some(tag.as_str())));
            symbols.push(None);
        }
    }
}
