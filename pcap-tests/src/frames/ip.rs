//! IP packets of either family.

use std::net::IpAddr;
use std::ops::Range;

use pnet::packet::ethernet::{EtherType, EtherTypes};
use pnet::packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols};
use pnet::packet::ipv4::{self, Ipv4Flags, MutableIpv4Packet};
use pnet::packet::ipv6::MutableIpv6Packet;

use super::ethernet::{FITS, ethernet};

#[derive(Clone, Debug)]
pub struct Ip {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// In IPv6, the first header in `payload`.
    pub protocol: u8,
    pub hop_limit: u8,
    pub ecn: u8,
    /// IPv4 only, in whole words.
    pub options: Vec<u8>,
    pub payload: Vec<u8>,
    piece: Option<Piece>,
}

#[derive(Clone, Copy, Debug)]
struct Piece {
    identification: u16,
    offset: u16,
    more: bool,
}

impl Ip {
    pub fn new(source: IpAddr, destination: IpAddr, protocol: u8, payload: Vec<u8>) -> Self {
        Self {
            source,
            destination,
            protocol,
            hop_limit: 64,
            ecn: 0,
            options: Vec::new(),
            payload,
            piece: None,
        }
    }

    pub fn hop_limit(self, hop_limit: u8) -> Self {
        Self { hop_limit, ..self }
    }

    /// Puts an IPv6 extension header in front. `body` follows its next-header and length bytes.
    pub fn extension(self, kind: u8, body: &[u8]) -> Self {
        let len = body.len() + 2;
        let units = match IpNextHeaderProtocol(kind) {
            IpNextHeaderProtocols::Ah => len / 4 - 2,
            _ => len / 8 - 1,
        };
        Self {
            payload: [&[self.protocol, units as u8], body, &self.payload].concat(),
            protocol: kind,
            ..self
        }
    }

    /// The fragment that carries `range` of the payload.
    pub fn fragment(&self, identification: u16, range: Range<usize>) -> Self {
        Self {
            piece: Some(Piece {
                identification,
                offset: range.start as u16,
                more: range.end < self.payload.len(),
            }),
            payload: self.payload[range].to_vec(),
            ..self.clone()
        }
    }

    /// All its fragments in order, each but the last with `size` bytes.
    pub fn fragments(&self, identification: u16, size: usize) -> Vec<Self> {
        let len = self.payload.len();
        let piece = |start: usize| self.fragment(identification, start..len.min(start + size));
        (0..len).step_by(size).map(piece).collect()
    }

    pub fn ether_type(&self) -> EtherType {
        match self.source {
            IpAddr::V4(_) => EtherTypes::Ipv4,
            IpAddr::V6(_) => EtherTypes::Ipv6,
        }
    }

    /// In an untagged Ethernet frame.
    pub fn frame(&self) -> Vec<u8> {
        ethernet(self.ether_type().0, &self.bytes())
    }

    pub fn bytes(&self) -> Vec<u8> {
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut bytes = [&[0; 20], &self.options[..], &self.payload].concat();
                let len = bytes.len() as u16;
                let mut header = MutableIpv4Packet::new(&mut bytes).expect(FITS);
                header.set_version(4);
                header.set_header_length(5 + self.options.len() as u8 / 4);
                header.set_ecn(self.ecn);
                header.set_total_length(len);
                if let Some(piece) = self.piece {
                    header.set_identification(piece.identification);
                    header.set_fragment_offset(piece.offset / 8);
                    header.set_flags(u8::from(piece.more) * Ipv4Flags::MoreFragments);
                }
                header.set_ttl(self.hop_limit);
                header.set_next_level_protocol(IpNextHeaderProtocol(self.protocol));
                header.set_source(source);
                header.set_destination(destination);
                header.set_checksum(ipv4::checksum(&header.to_immutable()));
                bytes
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => {
                let (next, fragment) = match self.piece {
                    Some(piece) => (IpNextHeaderProtocols::Ipv6Frag, self.v6_fragment(piece)),
                    None => (IpNextHeaderProtocol(self.protocol), Vec::new()),
                };
                let mut bytes = [&[0; 40], &fragment[..], &self.payload].concat();
                let len = (bytes.len() - 40) as u16;
                let mut header = MutableIpv6Packet::new(&mut bytes).expect(FITS);
                header.set_version(6);
                header.set_traffic_class(self.ecn);
                header.set_payload_length(len);
                header.set_next_header(next);
                header.set_hop_limit(self.hop_limit);
                header.set_source(source);
                header.set_destination(destination);
                bytes
            }
            _ => panic!("{} and {} differ in family", self.source, self.destination),
        }
    }

    fn v6_fragment(&self, piece: Piece) -> Vec<u8> {
        let position = (piece.offset | u16::from(piece.more)).to_be_bytes();
        let identification = piece.identification.to_be_bytes();
        [[self.protocol, 0], position, [0, 0], identification].concat()
    }
}

impl From<&Self> for Ip {
    fn from(packet: &Self) -> Self {
        packet.clone()
    }
}
