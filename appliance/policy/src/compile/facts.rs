//! Numbers the facts that selectors test, such as "has the label app=web".
//!
//! Whether an endpoint matches a selector depends only on which of the selector's facts hold for
//! each of the endpoint's identities. Those facts are the endpoint's signature.

use std::hash::{Hash, Hasher};

use hashbrown::HashMap;
use picket_model::{Identity, Kind, LabelSelector, Labels, Name, Selector};

use super::budget::{Account, Excess};
use super::substrings::{Position, Substrings};
use crate::condition::Candidate;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Fact(u32);

impl Fact {
    /// True of everyone. In a signature it also ends each list.
    pub const ANY: Self = Self(0);
}

/// For each identity, two lists: the facts about where it is, and the facts about the pod itself.
pub(super) type Signature = [Fact];

/// Lists of facts. An identity that matches the selector has at least one fact from each.
pub(super) type Demands = Vec<Vec<Fact>>;

/// Where the labels are read: on the endpoint, or on its namespace in some cluster.
#[derive(Clone, Copy, Hash)]
enum Holder<'a> {
    Endpoint,
    OwnNamespace,
    NamespaceIn(&'a str),
}

#[derive(Hash)]
enum Statement<'a> {
    Kind(Kind),
    Located(&'a str),
    Owner(&'a str),
    ListedIn(&'a str),
    Namespace(&'a str),
    HasNamespaceIn(&'a str),
    Name(&'a str),
    Workload(&'a str),
    Tag(&'a str),
    /// A label with this value, or without one, with any value.
    Label(Holder<'a>, &'a str, Option<&'a str>),
    /// A label whose value has these bytes at this position.
    Substring(Holder<'a>, &'a str, Position, &'a [u8]),
}

/// The bytes that `Hash` feeds a hasher are an unambiguous encoding, which serves as a map key.
#[derive(Default)]
struct Encoding(Vec<u8>);

impl Encoding {
    fn of(&mut self, statement: Statement) -> &[u8] {
        self.0.clear();
        statement.hash(self);
        &self.0
    }
}

impl Hasher for Encoding {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

/// The facts that one owner's selectors test.
#[derive(Default)]
pub(super) struct Facts {
    numbers: HashMap<Box<[u8]>, Fact>,
    encoding: Encoding,
    substrings: Substrings,
    /// The clusters that some `namespaces_from` names.
    namespace_sources: Vec<Name>,
    /// The facts of each namespace seen so far, by the cluster that lists it and its name.
    namespaces: HashMap<(Name, Name), Vec<Fact>>,
}

impl Facts {
    fn number(&mut self, statement: Statement) -> Fact {
        let next = Fact(self.numbers.len() as u32 + 1);
        let key = self.encoding.of(statement);
        self.numbers.get(key).copied().unwrap_or_else(|| {
            self.numbers.insert(key.into(), next);
            next
        })
    }

    /// Numbers every fact that `selector` tests, and adds each to `tested`. Returns what the
    /// selector demands of an identity's two lists.
    pub fn read(&mut self, selector: &Selector, tested: &mut Vec<Fact>) -> [Demands; 2] {
        let source = selector.namespaces_from.as_ref();
        if let Some(source) = source.filter(|it| !self.namespace_sources.contains(it)) {
            self.namespace_sources.push(source.clone());
        }
        let mut demand = |statement| vec![self.number(statement)];
        let places = [
            selector.cluster.as_deref().map(Statement::Located),
            selector.owner.as_deref().map(Statement::Owner),
            selector.listed_in.as_deref().map(Statement::ListedIn),
            selector.namespace.as_deref().map(Statement::Namespace),
            source.map(|it| Statement::HasNamespaceIn(it)),
            selector.required_kind().map(Statement::Kind),
        ];
        let mut outer: Demands = places.into_iter().flatten().map(&mut demand).collect();
        let tags = selector.tags.iter().map(|tag| Statement::Tag(tag));
        let own = selector
            .name
            .as_deref()
            .map(Statement::Name)
            .into_iter()
            .chain(selector.workload.as_deref().map(Statement::Workload))
            .chain(tags);
        let mut inner: Demands = own.map(demand).collect();

        let namespace = source.map_or(Holder::OwnNamespace, |it| Holder::NamespaceIn(it));
        self.read_labels(namespace, &selector.namespace_labels, &mut outer, tested);
        self.read_labels(Holder::Endpoint, &selector.labels, &mut inner, tested);
        tested.extend(outer.iter().chain(&inner).flatten());
        for except in selector
            .except
            .iter()
            .filter(|except| except.cidr.is_none())
        {
            self.read(except, tested);
        }
        [outer, inner]
    }

    fn read_labels(
        &mut self,
        holder: Holder,
        labels: &LabelSelector,
        demands: &mut Demands,
        tested: &mut Vec<Fact>,
    ) {
        for (key, constraint) in labels.iter() {
            let mut fact = |value: Option<&Name>| {
                self.number(Statement::Label(holder, key, value.map(Name::as_str)))
            };
            if let Some(values) = &constraint.one_of {
                demands.push(values.iter().map(Some).map(&mut fact).collect());
            }
            match constraint.exists {
                Some(true) => demands.push(vec![fact(None)]),
                Some(false) => tested.push(fact(None)),
                None => {}
            }
            tested.extend(constraint.not_in.iter().map(Some).map(fact));
            for substring in &constraint.matches {
                self.substrings.add(key, substring);
                let (position, text) = (Position::of(substring), substring.text().as_bytes());
                let statement = Statement::Substring(holder, key, position, text);
                demands.push(vec![self.number(statement)]);
            }
        }
    }

    fn add_if_tested<'a>(
        &mut self,
        statements: impl IntoIterator<Item = Statement<'a>>,
        out: &mut Vec<Fact>,
    ) {
        for statement in statements {
            out.extend(self.numbers.get(self.encoding.of(statement)));
        }
    }

    fn add_labels(
        &mut self,
        holder: Holder,
        labels: &Labels,
        account: &mut Account,
        out: &mut Vec<Fact>,
    ) -> Result<(), Excess> {
        let both = |(key, value)| [Some(value), None].map(|it| Statement::Label(holder, key, it));
        self.add_if_tested(labels.pairs().flat_map(both), out);
        let mut found = Vec::new();
        (self.substrings).each(labels, account, |key, position, text| {
            let statement = Statement::Substring(holder, key, position, text);
            found.extend(self.numbers.get(self.encoding.of(statement)).copied());
        })?;
        // A value may contain a substring twice.
        found.sort_unstable();
        found.dedup();
        out.append(&mut found);
        Ok(())
    }

    /// Replaces `out` with the signature of `candidate`. Call this only once every selector has
    /// been read, and always with the same namespaces.
    pub fn signature(
        &mut self,
        candidate: Candidate,
        account: &mut Account,
        out: &mut Vec<Fact>,
    ) -> Result<(), Excess> {
        out.clear();
        let place = || {
            let owner = candidate
                .endpoint
                .map(|it| it.owner())
                .or(candidate.location);
            let statements = [
                candidate.location.map(|it| Statement::Located(it)),
                owner.map(|it| Statement::Owner(it)),
                candidate.endpoint.map(|it| Statement::Kind(it.kind)),
            ];
            statements.into_iter().flatten()
        };
        let Some(endpoint) = candidate.endpoint else {
            self.add_if_tested(place(), out);
            out.extend([Fact::ANY; 2]);
            return Ok(());
        };
        for identity in endpoint.identities() {
            self.add_if_tested(place(), out);
            self.add_namespace(identity, candidate, account, out)?;
            out.push(Fact::ANY);
            let tags = identity.tags.iter().map(|tag| Statement::Tag(tag));
            self.add_labels(Holder::Endpoint, identity.labels, account, out)?;
            let own = tags.chain(endpoint.workload.as_deref().map(Statement::Workload));
            self.add_if_tested(own.chain([Statement::Name(identity.name)]), out);
            out.push(Fact::ANY);
        }
        Ok(())
    }

    fn add_namespace(
        &mut self,
        identity: Identity,
        candidate: Candidate,
        account: &mut Account,
        out: &mut Vec<Fact>,
    ) -> Result<(), Excess> {
        let (listed_in, namespace) = (identity.listed_in, identity.namespace);
        let key = (Name::new(listed_in), Name::new(namespace));
        if let Some(facts) = self.namespaces.get(&key) {
            out.extend(facts);
            return Ok(());
        }
        let start = out.len();
        self.add_if_tested(
            [
                Statement::ListedIn(listed_in),
                Statement::Namespace(namespace),
            ],
            out,
        );
        if let Some(own) = candidate.namespaces.labels(listed_in, namespace) {
            self.add_labels(Holder::OwnNamespace, own, account, out)?;
        }
        for source in &self.namespace_sources.clone() {
            if let Some(theirs) = candidate.namespaces.labels(source, namespace) {
                self.add_labels(Holder::NamespaceIn(source), theirs, account, out)?;
                self.add_if_tested([Statement::HasNamespaceIn(source)], out);
            }
        }
        self.namespaces.insert(key, out[start..].to_vec());
        Ok(())
    }
}
