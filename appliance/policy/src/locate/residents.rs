//! The endpoints and services, by real address. A revision touches only those of changed files.

use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{Endpoint, Kind, Policy, Service};

use super::table::Places;
use crate::numbering::{Block, Numbering};
use crate::tables::ClassId;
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

pub(crate) struct Update {
    pub arrived: Vec<Block>,
    /// The real addresses whose entries differ.
    pub changed: Vec<IpAddr>,
}

#[derive(Clone, Default)]
pub(crate) struct Residents {
    pub places: Places,
    numbering: Numbering,
}

impl Residents {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    #[inline]
    pub fn at(&self, real: IpAddr) -> impl Iterator<Item = &Location> {
        self.places.at(real)
    }

    pub fn entry(&self, place: &Location) -> Option<Entry<'_>> {
        if !matches!(
            place.standing,
            AddressKind::Pod | AddressKind::Node | AddressKind::Service
        ) {
            return None;
        }
        let (document, at) = self.numbering.find(place.entry)?;
        match at.checked_sub(document.endpoints.len()) {
            None => Some(Entry::Endpoint(&document.endpoints[at])),
            Some(at) => document.services.get(at).map(Entry::Service),
        }
    }

    pub fn blocks(&self) -> Vec<Block> {
        self.numbering.in_order().cloned().collect()
    }

    /// Gives each endpoint of `blocks` the class that `class_of` names.
    pub fn classify<'a, E>(
        &mut self,
        blocks: &'a [Block],
        mut class_of: impl FnMut(&'a Endpoint) -> Result<ClassId, E>,
    ) -> Result<(), E> {
        for (number, entry) in blocks.iter().flat_map(entries) {
            let (Entry::Endpoint(endpoint), [_, ..]) = (entry, entry.addresses()) else {
                continue;
            };
            let class = class_of(endpoint)?;
            for &real in entry.addresses() {
                if let Some(place) = self.places.get_mut(real, number) {
                    place.class = class;
                }
            }
        }
        Ok(())
    }

    /// Catches up with `policy`. The endpoints that arrive have yet to be classified.
    pub fn update(&mut self, policy: &Policy) -> Update {
        let count = |d: &picket_model::Document| d.endpoints.len() + d.services.len();
        let (numbering, turnover) = self.numbering.next(policy, 0, count);
        self.numbering = numbering;

        let mut departed = HashMap::<IpAddr, Vec<Entry>>::new();
        for (number, entry) in turnover.removed.iter().flat_map(entries) {
            for &real in entry.addresses() {
                self.places.remove(real, number);
                departed.entry(real).or_default().push(entry);
            }
        }
        let mut changed = Vec::new();
        for (number, entry) in turnover.added.iter().flat_map(entries) {
            self.insert(number, entry, ClusterId::declared(policy, entry.cluster()));
            for real in entry.addresses() {
                let returned = departed.get_mut(real).and_then(|earlier| {
                    let at = earlier.iter().position(|earlier| *earlier == entry)?;
                    Some(earlier.swap_remove(at))
                });
                if returned.is_none() {
                    changed.push(*real);
                }
            }
        }
        departed.retain(|_, entries| !entries.is_empty());
        changed.extend(departed.into_keys());
        Update {
            arrived: turnover.added,
            changed,
        }
    }

    fn insert(&mut self, number: u32, entry: Entry, cluster: ClusterId) {
        let (standing, token) = match entry {
            Entry::Endpoint(node) if node.kind == Kind::Node => (AddressKind::Node, token(node)),
            Entry::Endpoint(pod) => (AddressKind::Pod, token(pod)),
            Entry::Service(_) => (AddressKind::Service, 0),
        };
        for &real in entry.addresses() {
            let place = Location {
                entry: number,
                token,
                ..Location::bare(real, standing, Some(cluster))
            };
            self.places.insert(place);
        }
    }
}

/// Saved flows hold this, so it must not change between releases.
fn token(endpoint: &Endpoint) -> u32 {
    let uid = endpoint.uid.as_deref().unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    for text in [&endpoint.cluster, &endpoint.namespace, &endpoint.name, uid] {
        hasher.update(text.as_bytes()).update(&[0xff]);
    }
    let [a, b, c, d, ..] = *hasher.finalize().as_bytes();
    u32::from_le_bytes([a, b, c, d]).max(1)
}
