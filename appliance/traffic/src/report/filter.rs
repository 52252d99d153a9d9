//! Applies a command's filter to rows.

use std::collections::HashMap;
use std::net::IpAddr;

use picket_control::reports::{Filter, Matcher};
use picket_policy::{EndNames, Snapshot};

use crate::row::{Party, PartyKind, RowKey};

/// A row has no pods, so a pod or its address selects the rows of its workload.
pub struct RowFilter {
    /// One for each condition, since a different pod may meet each.
    conditions: Vec<Matcher>,
    addresses: HashMap<Party, Vec<IpAddr>>,
}

impl RowFilter {
    pub fn new(filter: &Filter, snapshot: &Snapshot) -> Self {
        let mut parts: [Filter; 3] = Default::default();
        (parts[0].protocol, parts[0].port) = (filter.protocol, filter.port);
        parts[0].either.clone_from(&filter.either);
        parts[1].from.clone_from(&filter.from);
        parts[2].to.clone_from(&filter.to);
        let parts = parts.iter().filter(|part| !part.is_empty());
        let conditions = Vec::from_iter(parts.map(|part| part.resolve(snapshot)));

        let policy = snapshot.policy();
        let pods = (policy.endpoints()).map(|it| (Party::of_endpoint(it), &it.addresses));
        let services = (policy.services()).map(|it| (Party::of_service(it), &it.addresses));
        let mut addresses = HashMap::<_, Vec<_>>::new();
        for (party, list) in pods.chain(services).take_while(|_| !filter.is_empty()) {
            addresses.entry(party).or_default().extend(list);
        }
        Self {
            conditions,
            addresses,
        }
    }

    pub fn matches(&self, key: &RowKey) -> bool {
        let (source, destination) = (names(&key.source), names(&key.destination));
        self.conditions.iter().all(|condition| {
            let matches = |from: &_, to: &_| condition.matches_ends(from, to, Some(key.port));
            matches(&source, &destination)
                || self.pods(&key.source).any(|it| matches(&it, &destination))
                || self.pods(&key.destination).any(|it| matches(&source, &it))
        })
    }

    fn pods<'a>(&'a self, party: &'a Party) -> impl Iterator<Item = EndNames<'a>> {
        let addresses = self.addresses.get(party).into_iter().flatten();
        addresses.map(|&address| EndNames {
            address: Some(address),
            ..names(party)
        })
    }
}

fn names(party: &Party) -> EndNames<'_> {
    let name_of = |kind| (party.kind == kind).then_some(party.name.as_str());
    let address = name_of(PartyKind::Address).or(name_of(PartyKind::Unknown));
    EndNames {
        address: address.and_then(|text| text.parse().ok()),
        cluster: Some(party.cluster.as_str()).filter(|name| !name.is_empty()),
        namespace: Some(party.namespace.as_str()).filter(|name| !name.is_empty()),
        pod: name_of(PartyKind::Pod),
        node: name_of(PartyKind::Node),
        workload: name_of(PartyKind::Workload),
        service: name_of(PartyKind::Service),
        ..EndNames::default()
    }
}
