//! Gathers the places that look the same to a policy, such as the replicas of a workload, so that
//! a selector is tried once for all of them.

use hashbrown::{HashMap, HashSet};
use picket_model::{Endpoint, Name, Policy, Port, Ports};
use picket_policy::{AddressKind, ClusterId, Location, Snapshot};

use super::Spans;

/// The port names that some rule uses, with their ports on one endpoint.
pub(super) type PortNames<'a> = Vec<(&'a Name, &'a [Port])>;

/// All that the policy can see of a place.
#[derive(PartialEq, Eq, Hash)]
struct Look<'a> {
    span: usize,
    standing: AddressKind,
    cluster: Option<ClusterId>,
    owner: Option<&'a Name>,
    listings: Vec<Listing<'a>>,
    ports: PortNames<'a>,
}

#[derive(PartialEq, Eq, Hash)]
struct Listing<'a> {
    listed_in: &'a str,
    namespace: &'a str,
    name: Option<&'a str>,
    labels: Vec<(&'a Name, &'a Name)>,
    tags: Vec<&'a Name>,
}

/// The words that occur in rules. No others can bear on a verdict.
#[derive(Default)]
struct Vocabulary<'a> {
    names: HashSet<&'a str>,
    label_keys: HashSet<&'a Name>,
    tags: HashSet<&'a Name>,
    port_names: HashSet<&'a Name>,
}

impl<'a> Vocabulary<'a> {
    fn of(policy: &'a Policy) -> Self {
        let mut words = Self::default();
        super::each_selector(policy, &mut |selector| {
            words.names.extend(selector.name.as_deref());
            words
                .label_keys
                .extend(selector.labels.iter().map(|(key, _)| key));
            words.tags.extend(&selector.tags);
        });
        for ports in policy.rules().flat_map(|rule| &rule.ports) {
            if let Ports::Named { name, .. } = ports {
                words.port_names.insert(name);
            }
        }
        words
    }

    fn listings(&self, endpoint: &'a Endpoint) -> Vec<Listing<'a>> {
        let listings = endpoint.identities().map(|id| Listing {
            listed_in: id.listed_in,
            namespace: id.namespace,
            name: Some(id.name).filter(|name| self.names.contains(name)),
            labels: (id
                .labels
                .iter()
                .filter(|(key, _)| self.label_keys.contains(key)))
            .collect(),
            tags: id
                .tags
                .iter()
                .filter(|tag| self.tags.contains(tag))
                .collect(),
        });
        listings.collect()
    }
}

pub(super) struct Sites<'a> {
    snapshot: &'a Snapshot,
    spans: &'a Spans,
    vocabulary: Vocabulary<'a>,
    by_look: HashMap<Look<'a>, u32>,
    /// One place for each site.
    pub places: Vec<Location>,
}

impl<'a> Sites<'a> {
    pub fn new(snapshot: &'a Snapshot, spans: &'a Spans) -> Self {
        Self {
            snapshot,
            spans,
            vocabulary: Vocabulary::of(snapshot.policy()),
            by_look: HashMap::new(),
            places: Vec::new(),
        }
    }

    /// Rules never meet a service or an ambiguous address, so those have no site.
    pub fn add(&mut self, place: Location) {
        if matches!(place.kind(), AddressKind::Service | AddressKind::Ambiguous) {
            return;
        }
        self.by_look.entry(self.look(&place)).or_insert_with(|| {
            self.places.push(place);
            self.places.len() as u32 - 1
        });
    }

    pub fn find(&self, place: &Location) -> Option<u32> {
        self.by_look.get(&self.look(place)).copied()
    }

    pub fn port_names(&self, place: &Location) -> PortNames<'a> {
        let endpoint = self.snapshot.endpoint(place);
        let names = endpoint.into_iter().flat_map(|e| e.ports.iter());
        let used = names.filter(|(name, _)| self.vocabulary.port_names.contains(name));
        used.map(|(name, ports)| (name, ports.as_slice())).collect()
    }

    fn look(&self, place: &Location) -> Look<'a> {
        let endpoint = self.snapshot.endpoint(place);
        Look {
            span: self.spans.index_of(place.address()),
            standing: place.kind(),
            cluster: place.cluster(),
            owner: endpoint.map(Endpoint::owner),
            listings: endpoint.map_or_else(Vec::new, |e| self.vocabulary.listings(e)),
            ports: self.port_names(place),
        }
    }
}
