//! The pods, nodes and Services that the parties of the record stand for now.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use picket_model::{Endpoint, Kind, Name, Port, Service, ServiceKind};
use picket_policy::{Connection, Location, Side, Snapshot};

use super::labels::lasting;
use crate::row::{Party, PartyKind};

/// How many pods with different labels stand for a workload.
const EXAMPLES: usize = 4;

pub struct Inventory<'a> {
    pub snapshot: &'a Snapshot,
    /// For each workload, pod and node, some endpoints that differ in their labels.
    pub examples: BTreeMap<Party, Vec<&'a Endpoint>>,
    services: HashMap<Party, &'a Service>,
}

impl<'a> Inventory<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let (policy, mut examples) = (snapshot.policy(), BTreeMap::<_, Vec<&Endpoint>>::new());
        for pod in policy.endpoints().filter(|it| it.kind != Kind::HostPod) {
            let known = examples.entry(Party::of_endpoint(pod)).or_default();
            let is_alike = |other: &&Endpoint| {
                other.cluster == pod.cluster && lasting(&other.labels) == lasting(&pod.labels)
            };
            if known.len() < EXAMPLES && !known.iter().any(is_alike) {
                known.push(pod);
            }
        }
        let services = (policy.services()).filter(|it| it.kind == ServiceKind::Service);
        Self {
            snapshot,
            examples,
            services: services.map(|it| (Party::of_service(it), it)).collect(),
        }
    }

    pub fn pods(&self, party: &Party) -> &[&'a Endpoint] {
        self.examples.get(party).map_or(&[], Vec::as_slice)
    }

    pub fn nodes(&self, cluster: &Name) -> impl Iterator<Item = &'a Endpoint> {
        // Nodes have no namespace, so they come first in their cluster.
        let first = Party {
            cluster: cluster.clone(),
            namespace: Name::default(),
            name: Name::default(),
            kind: PartyKind::Workload,
        };
        let parties = self.examples.range(first..);
        (parties.take_while(move |(it, _)| it.cluster == *cluster && it.namespace.is_empty()))
            .filter(|(it, _)| it.kind == PartyKind::Node)
            .flat_map(|(_, nodes)| nodes.iter().copied())
    }

    fn locate(&self, cluster: &str, address: IpAddr) -> Location {
        match self.snapshot.cluster_id(cluster) {
            Some(id) => self.snapshot.locate_in(id, address),
            None => self.snapshot.locate(address, Side(0)),
        }
    }

    pub fn addresses_of(&self, endpoint: &Endpoint) -> impl Iterator<Item = Location> {
        (endpoint.addresses.iter()).map(|&address| self.locate(&endpoint.cluster, address))
    }

    pub fn locations(&self, party: &Party) -> Vec<Location> {
        let locate = |address| self.locate(&party.cluster, address);
        match party.kind {
            PartyKind::Address => party.name.parse().map(locate).into_iter().collect(),
            PartyKind::Service => {
                let service = self.services.get(party).into_iter();
                let own = service.flat_map(|it| it.all_addresses().take(EXAMPLES));
                let node = self.nodes(&party.cluster).take(1);
                (own.map(locate)
                    .chain(node.flat_map(|it| self.addresses_of(it))))
                .collect()
            }
            _ => (self.pods(party).iter().flat_map(|it| self.addresses_of(it))).collect(),
        }
    }

    /// Connections that the two parties could make now. There are none if either is gone.
    pub fn connections(&self, [from, to]: [&Party; 2], port: Port) -> Vec<Connection> {
        let (mut found, destinations) = (Vec::new(), self.locations(to));
        for source in self.locations(from) {
            let all = destinations.iter().map(|&destination| Connection {
                source,
                destination,
                port,
            });
            found.extend(all.filter(|it| {
                let service = || self.snapshot.service_for(it).map(Party::of_service);
                it.source.address().is_ipv4() == it.destination.address().is_ipv4()
                    && (to.kind != PartyKind::Service || service().as_ref() == Some(to))
            }));
        }
        found
    }

    /// Whether the destination declares the port, so that it is no ephemeral one.
    pub fn is_declared(&self, party: &Party, port: Port) -> bool {
        let declares = |pod: &&Endpoint| pod.ports.iter().any(|(_, ports)| ports.contains(&port));
        party.kind == PartyKind::Service || self.pods(party).iter().any(declares)
    }
}
