//! Indexes endpoints and Services by real address. A new revision updates only the entries of
//! changed files.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Endpoint, Kind, Policy};

use super::address_table::AddressTable;
use crate::class::ClassId;
use crate::numbering::{Block, Numbering};
use crate::{AddressKind, ClusterId, Location};

/// The endpoints of `block` that own their addresses, with their numbers.
fn entries(block: &Block) -> impl Iterator<Item = (u32, &Endpoint)> {
    let endpoints = (block.first..).zip(&block.document().endpoints);
    endpoints.filter(|(_, endpoint)| endpoint.kind != Kind::HostPod)
}

/// All the Services of a cluster that share an address have one location there, with this number.
fn service_entry(cluster: ClusterId) -> u32 {
    u32::MAX - u32::from(cluster.0)
}

pub(crate) struct Update {
    pub added: Vec<Block>,
    /// The real addresses whose entries differ.
    pub changed: Vec<IpAddr>,
}

#[derive(Clone, Default)]
pub(crate) struct EndpointIndex {
    pub table: AddressTable,
    numbering: Numbering,
    service_addresses: Arc<HashSet<(ClusterId, IpAddr)>>,
}

impl EndpointIndex {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    #[inline]
    pub fn at(&self, real: IpAddr) -> impl Iterator<Item = &Location> {
        self.table.at(real)
    }

    pub fn endpoint(&self, location: &Location) -> Option<&Endpoint> {
        if !matches!(location.kind, AddressKind::Pod | AddressKind::Node) {
            return None;
        }
        let (document, at) = self.numbering.find(location.entry)?;
        document.endpoints.get(at)
    }

    pub fn blocks(&self) -> Vec<Block> {
        self.numbering.in_order().cloned().collect()
    }

    /// The endpoints of `blocks` that need a class: those that have an address.
    pub fn to_classify(blocks: &[Block]) -> impl Iterator<Item = &Endpoint> {
        blocks
            .iter()
            .flat_map(entries)
            .map(|(_, endpoint)| endpoint)
    }

    /// Sets the classes of the endpoints that [`Self::to_classify`] returns, in that order.
    pub fn classify(&mut self, blocks: &[Block], classes: impl Iterator<Item = ClassId>) {
        for ((number, endpoint), class) in blocks.iter().flat_map(entries).zip(classes) {
            for &real in &endpoint.addresses {
                if let Some(location) = self.table.get_mut(real, number) {
                    location.class = class;
                }
            }
        }
    }

    /// Updates the index to `policy`. The caller must then classify the added endpoints.
    pub fn update(&mut self, policy: &Policy) -> Update {
        let count = |d: &picket_model::Document| d.endpoints.len();
        let (numbering, changes) = self.numbering.next(policy, 0, count);
        self.numbering = numbering;

        let mut removed = HashMap::<IpAddr, Vec<&Endpoint>>::new();
        for (number, entry) in changes.removed.iter().flat_map(entries) {
            for &real in &entry.addresses {
                self.table.remove(real, number);
                removed.entry(real).or_default().push(entry);
            }
        }
        let mut changed = Vec::new();
        for (number, entry) in changes.added.iter().flat_map(entries) {
            self.insert(number, entry, ClusterId::declared(policy, &entry.cluster));
            for real in &entry.addresses {
                let returned = removed.get_mut(real).and_then(|earlier| {
                    let at = earlier.iter().position(|earlier| *earlier == entry)?;
                    Some(earlier.swap_remove(at))
                });
                if returned.is_none() {
                    changed.push(*real);
                }
            }
        }
        removed.retain(|_, entries| !entries.is_empty());
        changed.extend(removed.into_keys());
        self.update_services(policy, &mut changed);
        Update {
            added: changes.added,
            changed,
        }
    }

    fn insert(&mut self, number: u32, endpoint: &Endpoint, cluster: ClusterId) {
        let kind = match endpoint.kind {
            Kind::Node => AddressKind::Node,
            _ => AddressKind::Pod,
        };
        let token = token(endpoint);
        for &real in &endpoint.addresses {
            let location = Location {
                entry: number,
                token,
                ..Location::bare(real, kind, Some(cluster))
            };
            self.table.insert(location);
        }
    }

    /// Updates the Services' own addresses, and adds those that came or went to `changed`.
    fn update_services(&mut self, policy: &Policy, changed: &mut Vec<IpAddr>) {
        let mut addresses = HashSet::with_capacity(self.service_addresses.len());
        for service in policy.services() {
            let cluster = ClusterId::declared(policy, &service.cluster);
            addresses.extend(service.addresses.iter().map(|&real| (cluster, real)));
        }
        for &(cluster, real) in self.service_addresses.difference(&addresses) {
            self.table.remove(real, service_entry(cluster));
            changed.push(real);
        }
        for &(cluster, real) in addresses.difference(&self.service_addresses) {
            self.table.insert(Location {
                entry: service_entry(cluster),
                ..Location::bare(real, AddressKind::Service, Some(cluster))
            });
            changed.push(real);
        }
        self.service_addresses = Arc::new(addresses);
    }
}

/// Saved flows store this value, so it must not change between releases.
fn token(endpoint: &Endpoint) -> u32 {
    let uid = endpoint.uid.as_deref().unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    for text in [&endpoint.cluster, &endpoint.namespace, &endpoint.name, uid] {
        hasher.update(text.as_bytes()).update(&[0xff]);
    }
    let [a, b, c, d, ..] = *hasher.finalize().as_bytes();
    u32::from_le_bytes([a, b, c, d]).max(1)
}
