//! Picks one sample from each set of addresses that are identical in everything that rules read,
//! such as the replicas of a workload. Selectors are then evaluated only on the samples.

use hashbrown::{HashMap, HashSet};
use picket_model::{Endpoint, Name, Policy, Port, Ports};
use picket_policy::{AddressKind, ClusterId, Location, Snapshot};

use super::spans::Spans;

/// The port names that some rule uses, with their ports on one endpoint.
pub(super) type PortNames<'a> = Vec<(&'a Name, &'a [Port])>;

/// Everything about an address that some rule reads.
#[derive(PartialEq, Eq, Hash)]
struct Signature<'a> {
    span: usize,
    kind: AddressKind,
    cluster: Option<ClusterId>,
    owner: Option<&'a Name>,
    workload: Option<&'a Name>,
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

/// The names, workloads, label keys, tags and port names that rules mention. No others affect a verdict.
#[derive(Default)]
struct UsedNames<'a> {
    names: HashSet<&'a str>,
    workloads: HashSet<&'a Name>,
    label_keys: HashSet<&'a Name>,
    tags: HashSet<&'a Name>,
    port_names: HashSet<&'a Name>,
}

impl<'a> UsedNames<'a> {
    fn of(policy: &'a Policy) -> Self {
        let mut used = Self::default();
        super::selectors::each_selector(policy, &mut |selector| {
            used.names.extend(selector.name.as_deref());
            used.label_keys
                .extend(selector.labels.iter().map(|(key, _)| key));
            used.workloads.extend(&selector.workload);
            used.tags.extend(&selector.tags);
        });
        for ports in policy.rules().flat_map(|rule| &rule.ports) {
            if let Ports::Named { name, .. } = ports {
                used.port_names.insert(name);
            }
        }
        used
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

pub(super) struct Samples<'a> {
    snapshot: &'a Snapshot,
    spans: &'a Spans,
    used_names: UsedNames<'a>,
    by_signature: HashMap<Signature<'a>, u32>,
    /// One location for each sample.
    pub locations: Vec<Location>,
}

impl<'a> Samples<'a> {
    pub fn new(snapshot: &'a Snapshot, spans: &'a Spans) -> Self {
        Self {
            snapshot,
            spans,
            used_names: UsedNames::of(snapshot.policy()),
            by_signature: HashMap::new(),
            locations: Vec::new(),
        }
    }

    /// Skips ambiguous addresses, since rules are not evaluated on them.
    pub fn add(&mut self, location: Location) {
        if location.kind() == AddressKind::Ambiguous {
            return;
        }
        self.by_signature
            .entry(self.signature(&location))
            .or_insert_with(|| {
                self.locations.push(location);
                self.locations.len() as u32 - 1
            });
    }

    pub fn find(&self, location: &Location) -> Option<u32> {
        self.by_signature.get(&self.signature(location)).copied()
    }

    pub fn port_names(&self, location: &Location) -> PortNames<'a> {
        let endpoint = self.snapshot.endpoint(location);
        let names = endpoint.into_iter().flat_map(|e| e.ports.iter());
        let used = names.filter(|(name, _)| self.used_names.port_names.contains(name));
        used.map(|(name, ports)| (name, ports.as_slice())).collect()
    }

    fn signature(&self, location: &Location) -> Signature<'a> {
        let endpoint = self.snapshot.endpoint(location);
        Signature {
            span: self.spans.index_of(location.address()),
            kind: location.kind(),
            cluster: location.cluster(),
            owner: endpoint.map(Endpoint::owner),
            workload: (endpoint.and_then(|it| it.workload.as_ref()))
                .filter(|it| self.used_names.workloads.contains(it)),
            listings: endpoint.map_or_else(Vec::new, |e| self.used_names.listings(e)),
            ports: self.port_names(location),
        }
    }
}
