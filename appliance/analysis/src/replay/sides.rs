//! Does for a captured packet what the ports do for a live one: decides which side it comes from
//! and goes to, and which queue receives it.
//!
//! Without a mapping there is one side, and a packet is attributed by its addresses alone.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::str::FromStr;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use picket_engine::Frame;
use picket_model::{Name, Policy};
use picket_policy::{Side, Sides, Snapshot};

use super::error::Error;
use super::link::ReplayFrame;

/// `INTERFACE=CLUSTER[,CLUSTER]`: the clusters behind an interface, given by name or number.
#[derive(Clone, Debug)]
pub struct InterfaceMapping {
    interface: Name,
    clusters: Vec<Name>,
}

impl FromStr for InterfaceMapping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (interface, clusters) = text.rsplit_once('=').ok_or("write INTERFACE=CLUSTER")?;
        let mut clusters: Vec<Name> = clusters.split(',').map(|name| name.trim().into()).collect();
        clusters.sort();
        Ok(Self {
            interface: interface.into(),
            clusters,
        })
    }
}

#[derive(Default)]
pub struct SideMap {
    interfaces: Vec<(Name, Side)>,
    /// The clusters behind each side.
    sides: Vec<Vec<Name>>,
    /// The side of the clusters and interfaces that no mapping names.
    remainder: Option<Side>,
}

impl SideMap {
    pub fn new(mappings: &[InterfaceMapping], policy: &Policy) -> Self {
        let mut side_map = Self::default();
        for mapping in mappings {
            let side = side_map.side_for(&mapping.clusters);
            side_map.interfaces.push((mapping.interface.clone(), side));
        }
        let names = policy.clusters().iter().map(|cluster| cluster.name.clone());
        let rest: Vec<Name> = names
            .filter(|name| !side_map.sides.iter().any(|side| side.contains(name)))
            .collect();
        if !mappings.is_empty() && !rest.is_empty() {
            side_map.remainder = Some(side_map.side_for(&rest));
        }
        side_map
    }

    fn side_for(&mut self, clusters: &[Name]) -> Side {
        let known = self.sides.iter().position(|side| side == clusters);
        Side(known.unwrap_or_else(|| {
            self.sides.push(clusters.to_vec());
            self.sides.len() - 1
        }) as u8)
    }

    pub(crate) fn sides(&self) -> (Sides, usize) {
        match self.sides.len() {
            0 => (Sides::single(), 1),
            count => (Sides::new(&self.sides), count),
        }
    }

    /// The sides that a packet comes from and goes to.
    pub(crate) fn crossing(
        &self,
        packet: &ReplayFrame,
        snapshot: &Snapshot,
    ) -> Result<[Side; 2], Error> {
        if self.sides.is_empty() {
            return Ok([Side(0); 2]);
        }
        let record = &packet.record;
        let (number, name) = &record.interface;
        let matches = |given: &Name| Some(given) == name.as_ref() || given.parse() == Ok(*number);
        let mapped = self.interfaces.iter().find(|(given, _)| matches(given));
        let Some(here) = mapped.map(|(_, side)| *side).or(self.remainder) else {
            let shown = name
                .as_ref()
                .map_or_else(|| number.to_string(), Name::to_string);
            return Err(Error::Unmapped(record.number, shown));
        };

        let far_address = outer_tuple(packet.bytes())
            .map(|(addresses, _)| addresses[usize::from(!record.is_outbound)]);
        let owns_far_address = |side: &Side| {
            far_address.is_some_and(|address| !snapshot.locate(address, *side).is_elsewhere())
        };
        let mut others = (0..self.sides.len())
            .map(|at| Side(at as u8))
            .filter(|side| *side != here);
        let there = others
            .clone()
            .find(owns_far_address)
            .or(others.next())
            .unwrap_or(here);
        Ok(if record.is_outbound {
            [there, here]
        } else {
            [here, there]
        })
    }
}

/// Picks a queue by an asymmetric hash of the outer addresses and ports, so that the two directions
/// of a flow seldom share one.
pub(crate) fn queue(frame: &[u8]) -> usize {
    let mut hasher = DefaultHasher::new();
    outer_tuple(frame).hash(&mut hasher);
    hasher.finish() as usize
}

/// What a NIC sees: the source and destination addresses, and the ports unless it is a fragment.
fn outer_tuple(frame: &[u8]) -> Option<([IpAddr; 2], Option<[u8; 4]>)> {
    let net = LaxSlicedPacket::from_ethernet(frame).ok()?.net?;
    let addresses = match &net {
        LaxNetSlice::Ipv4(ip) => {
            [ip.header().source_addr(), ip.header().destination_addr()].map(IpAddr::from)
        }
        LaxNetSlice::Ipv6(ip) => {
            [ip.header().source_addr(), ip.header().destination_addr()].map(IpAddr::from)
        }
        LaxNetSlice::Arp(_) => return None,
    };
    let payload = net.ip_payload_ref().filter(|payload| !payload.fragmented);
    Some((
        addresses,
        payload.and_then(|payload| payload.payload.first_chunk().copied()),
    ))
}
