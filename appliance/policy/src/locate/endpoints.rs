//! Indexes endpoints and Services by real address. A new revision updates only the entries of
//! changed files.

use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{Endpoint, Kind, Policy, Service};

use super::address_table::AddressTable;
use crate::class::ClassId;
use crate::numbering::{Block, Numbering};
use crate::{AddressKind, ClusterId, Location};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry<'a> {
    Endpoint(&'a Endpoint),
    Service(&'a Service),
}

impl<'a> Entry<'a> {
    fn addresses(self) -> &'a [IpAddr] {
        match self {
            Self::Endpoint(endpoint) if endpoint.kind == Kind::HostPod => &[],
            Self::Endpoint(endpoint) => &endpoint.addresses,
            Self::Service(service) => &service.addresses,
        }
    }

    fn cluster(self) -> &'a str {
        match self {
            Self::Endpoint(endpoint) => &endpoint.cluster,
            Self::Service(service) => &service.cluster,
        }
    }
}

fn entries(block: &Block) -> impl Iterator<Item = (u32, Entry<'_>)> {
    let endpoints = block.document().endpoints.iter().map(Entry::Endpoint);
    let services = block.document().services.iter().map(Entry::Service);
    (block.first..).zip(endpoints.chain(services))
}

fn addressed_endpoints(blocks: &[Block]) -> impl Iterator<Item = (u32, &Endpoint)> {
    blocks
        .iter()
        .flat_map(entries)
        .filter_map(|(number, entry)| match (entry, entry.addresses()) {
            (Entry::Endpoint(endpoint), [_, ..]) => Some((number, endpoint)),
            _ => None,
        })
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

    pub fn entry(&self, location: &Location) -> Option<Entry<'_>> {
        if !matches!(
            location.kind,
            AddressKind::Pod | AddressKind::Node | AddressKind::Service
        ) {
            return None;
        }
        let (document, at) = self.numbering.find(location.entry)?;
        match at.checked_sub(document.endpoints.len()) {
            None => Some(Entry::Endpoint(&document.endpoints[at])),
            Some(at) => document.services.get(at).map(Entry::Service),
        }
    }

    pub fn blocks(&self) -> Vec<Block> {
        self.numbering.in_order().cloned().collect()
    }

    /// The endpoints of `blocks` that need a class: those that have an address.
    pub fn to_classify(blocks: &[Block]) -> impl Iterator<Item = &Endpoint> {
        addressed_endpoints(blocks).map(|(_, endpoint)| endpoint)
    }

    /// Sets the classes of the endpoints that [`Self::to_classify`] returns, in that order.
    pub fn classify(&mut self, blocks: &[Block], classes: impl Iterator<Item = ClassId>) {
        for ((number, endpoint), class) in addressed_endpoints(blocks).zip(classes) {
            for &real in &endpoint.addresses {
                if let Some(location) = self.table.get_mut(real, number) {
                    location.class = class;
                }
            }
        }
    }

    /// Updates the index to `policy`. The caller must then classify the added endpoints.
    pub fn update(&mut self, policy: &Policy) -> Update {
        let count = |d: &picket_model::Document| d.endpoints.len() + d.services.len();
        let (numbering, changes) = self.numbering.next(policy, 0, count);
        self.numbering = numbering;

        let mut removed = HashMap::<IpAddr, Vec<Entry>>::new();
        for (number, entry) in changes.removed.iter().flat_map(entries) {
            for &real in entry.addresses() {
                self.table.remove(real, number);
                removed.entry(real).or_default().push(entry);
            }
        }
        let mut changed = Vec::new();
        for (number, entry) in changes.added.iter().flat_map(entries) {
            self.insert(number, entry, ClusterId::declared(policy, entry.cluster()));
            for real in entry.addresses() {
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
        Update {
            added: changes.added,
            changed,
        }
    }

    fn insert(&mut self, number: u32, entry: Entry, cluster: ClusterId) {
        let (kind, token) = match entry {
            Entry::Endpoint(node) if node.kind == Kind::Node => (AddressKind::Node, token(node)),
            Entry::Endpoint(pod) => (AddressKind::Pod, token(pod)),
            Entry::Service(_) => (AddressKind::Service, 0),
        };
        for &real in entry.addresses() {
            let location = Location {
                entry: number,
                token,
                ..Location::bare(real, kind, Some(cluster))
            };
            self.table.insert(location);
        }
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
