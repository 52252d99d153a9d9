//! Resolves the source and destination of a question, as typed, to locations.

use std::cell::OnceCell;
use std::net::IpAddr;

use picket_model::{Kind, Name};
use picket_policy::{AddressKind, ClusterId, Location, NameIndex, Named, Side, Snapshot};

use super::question::{Error, Question};
use crate::Family;

/// One end of a question.
struct End {
    /// Its first address in each family that it has.
    locations: Vec<Location>,
    /// The address, if that alone was typed. It may mean different things to different clusters.
    bare: Option<IpAddr>,
}

/// The resolved source and destination.
pub(super) struct Ends {
    /// Source and destination in each family that both have, in the source's order.
    pub pairs: Vec<[Location; 2]>,
    /// The first address of each, even if they share no family.
    pub first: [Location; 2],
    /// Notes on how the question was interpreted, where that is not obvious.
    pub notes: Vec<String>,
}

pub(super) struct Resolver<'a> {
    snapshot: &'a Snapshot,
    /// Built on first use, since questions about addresses do not need it.
    name_index: OnceCell<NameIndex<'a>>,
}

impl<'a> Resolver<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let name_index = OnceCell::new();
        Self {
            snapshot,
            name_index,
        }
    }

    pub fn resolve(&self, question: &Question) -> Result<Ends, Error> {
        let mut notes = Vec::new();
        let mut source = self.end(&question.source, &mut notes)?;
        let mut destination = self.end(&question.destination, &mut notes)?;
        if let Some((one, other)) = source.bare.zip(destination.bare)
            && Family::of(one) != Family::of(other)
        {
            return Err(Error::MixedFamilies(one, other));
        }
        self.disambiguate(&mut source, &destination, &mut notes);
        self.disambiguate(&mut destination, &source, &mut notes);
        let pairs = source.locations.iter().filter_map(|source| {
            let mut locations = destination.locations.iter();
            Some([*source, *locations.find(|p| family(p) == family(source))?])
        });
        Ok(Ends {
            pairs: pairs.collect(),
            first: [source.locations[0], destination.locations[0]],
            notes,
        })
    }

    fn end(&self, text: &str, notes: &mut Vec<String>) -> Result<End, Error> {
        let snapshot = self.snapshot;
        if let Some(address) = parse_address(text) {
            return Ok(End {
                locations: vec![snapshot.locate(address, Side(0))],
                bare: Some(address),
            });
        }
        let qualified = text.split_once('/').and_then(|(cluster, address)| {
            Some(snapshot.locate_in(snapshot.cluster_id(cluster)?, parse_address(address)?))
        });
        let locations = match qualified {
            Some(location) => vec![location],
            None => self.named(text, notes).map_err(|message| Error::Name {
                text: text.into(),
                message,
            })?,
        };
        Ok(End {
            locations,
            bare: None,
        })
    }

    fn named(&self, text: &str, notes: &mut Vec<String>) -> Result<Vec<Location>, String> {
        let name_index = (self.name_index).get_or_init(|| NameIndex::of(self.snapshot.policy()));
        let named = name_index.find(text)?;
        match named {
            Named::Workload(pod) if !pod.stand_in => notes.push(format!(
                "{text} is a workload; the answer is for its pod {}.",
                pod.name
            )),
            Named::Endpoint(pod) if pod.kind == Kind::HostPod => notes.push(format!(
                "{text} is on its node's network, so it is judged by the node's address."
            )),
            _ => {}
        }
        let (cluster, addresses) = named.addresses();
        let cluster = self.cluster_id(cluster);
        let mut locations: Vec<Location> = Vec::new();
        for &address in addresses {
            if locations.iter().all(|p| family(p) != Family::of(address)) {
                locations.push(self.snapshot.locate_in(cluster, address));
            }
        }
        if locations.is_empty() {
            return Err("it has no address of its own: ask about its pods".into());
        }
        Ok(locations)
    }

    /// If several clusters use the address of `end`, picks the one that `other` would reach.
    fn disambiguate(&self, end: &mut End, other: &End, notes: &mut Vec<String>) {
        let Some(address) = end.bare else { return };
        let found = end.locations[0];
        let is_ambiguous = found.kind() == AddressKind::Ambiguous;
        let viewer = match self.remapper(other) {
            Some(viewer) => Some(viewer),
            None => other.locations[0].cluster().filter(|_| is_ambiguous),
        };
        let Some(viewer) = viewer else { return };
        let seen = self.snapshot.locate_seen_by(viewer, address);
        let is_better = match seen.kind() {
            AddressKind::Ambiguous | AddressKind::Outside => false,
            AddressKind::Network => is_ambiguous,
            _ => is_ambiguous || seen.cluster() == Some(viewer) && found.cluster() != Some(viewer),
        };
        if is_better {
            end.locations[0] = seen;
            notes.push(format!(
                "More than one cluster uses {address}; it is read as {} sees it. \
                 To mean another's, write CLUSTER/{address}.",
                self.snapshot.cluster_name(viewer)
            ));
        }
    }

    /// The cluster in whose view `end` was typed, if it was typed as a remapped address.
    fn remapper(&self, end: &End) -> Option<ClusterId> {
        let (typed, location) = (end.bare?, end.locations[0]);
        if typed == location.address() {
            return None;
        }
        let remaps = self.snapshot.policy().remaps();
        let mut viewers = remaps.map(|remap| self.cluster_id(&remap.seen_by));
        viewers.find(|&viewer| self.snapshot.seen_by(viewer, &location) == typed)
    }

    fn cluster_id(&self, name: &Name) -> ClusterId {
        let id = self.snapshot.cluster_id(name);
        id.expect("a valid policy names only clusters that it declares")
    }
}

pub(super) fn family(location: &Location) -> Family {
    Family::of(location.address())
}

fn parse_address(text: &str) -> Option<IpAddr> {
    let bracketed = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
    let address: IpAddr = bracketed.unwrap_or(text).parse().ok()?;
    Some(address.to_canonical())
}
