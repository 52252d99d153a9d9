//! VLAN tags, ARP and overlays.

use std::net::{IpAddr, Ipv4Addr};

use pnet::packet::arp::{ArpHardwareTypes, ArpOperations, MutableArpPacket};
use pnet::packet::ethernet::EtherTypes;
use pnet::packet::ip::IpNextHeaderProtocols;

use super::ethernet::{FITS, ethernet};
use super::ip::Ip;

/// `frame` with these tags in front of any that it has, the outermost first.
pub fn tagged(frame: &[u8], tags: &[u16]) -> Vec<u8> {
    let tag = |(at, tag): (usize, &u16)| {
        let kind = match at + 1 == tags.len() {
            true => EtherTypes::Vlan,
            false => EtherTypes::PBridge,
        };
        [kind.0, *tag].map(u16::to_be_bytes).concat()
    };
    let tags: Vec<u8> = tags.iter().enumerate().flat_map(tag).collect();
    [&frame[..12], &tags, &frame[12..]].concat()
}

/// A frame in which `asker` asks who has `wanted`.
pub fn arp(asker: Ipv4Addr, wanted: Ipv4Addr) -> Vec<u8> {
    let mut bytes = [0; 28];
    let mut message = MutableArpPacket::new(&mut bytes).expect(FITS);
    message.set_hardware_type(ArpHardwareTypes::Ethernet);
    message.set_protocol_type(EtherTypes::Ipv4);
    message.set_hw_addr_len(6);
    message.set_proto_addr_len(4);
    message.set_operation(ArpOperations::Request);
    message.set_sender_proto_addr(asker);
    message.set_target_proto_addr(wanted);
    ethernet(EtherTypes::Arp.0, &bytes)
}

/// How a packet travels between clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encap {
    Plain,
    Vlan,
    QinQ,
    Vxlan,
    Geneve,
    IpInIp,
}

impl Encap {
    pub const ALL: [Self; 6] = [
        Self::Plain,
        Self::Vlan,
        Self::QinQ,
        Self::Vxlan,
        Self::Geneve,
        Self::IpInIp,
    ];
    pub const TUNNELS: [Self; 3] = [Self::Vxlan, Self::Geneve, Self::IpInIp];

    /// `nodes` are a tunnel's sender and receiver.
    pub fn frame(self, packet: &Ip, nodes: [IpAddr; 2]) -> Vec<u8> {
        match self {
            Self::Plain => packet.frame(),
            Self::Vlan => tagged(&packet.frame(), &[100]),
            Self::QinQ => tagged(&packet.frame(), &[200, 100]),
            _ => self.tunnel(packet, nodes).frame(),
        }
    }

    /// The outer packet of one of the [`TUNNELS`](Self::TUNNELS).
    pub fn tunnel(self, packet: &Ip, nodes: [IpAddr; 2]) -> Ip {
        let protocol = match (self, packet.source) {
            (Self::IpInIp, IpAddr::V4(_)) => IpNextHeaderProtocols::Ipv4,
            (Self::IpInIp, IpAddr::V6(_)) => IpNextHeaderProtocols::Ipv6,
            _ => return self.tunnel_frame(&packet.frame(), nodes),
        };
        Ip::new(nodes[0], nodes[1], protocol.0, packet.bytes())
    }

    /// The VXLAN or Geneve packet that carries `frame`. Its source port varies from frame to frame.
    pub fn tunnel_frame(self, frame: &[u8], [from, to]: [IpAddr; 2]) -> Ip {
        let (port, header): (u16, &[u8]) = match self {
            Self::Vxlan => (4789, &[8, 0, 0, 0, 0, 0, 42, 0]),
            // With one option of eight bytes.
            Self::Geneve => (6081, b"\x02\0\x65\x58\0\0\x2a\0\x01\x02\x03\x01\0\0\0\0"),
            _ => panic!("{self:?} carries no frames"),
        };
        let source_port = 0xc000 | crc32c::crc32c(frame) as u16;
        let payload = [header, frame].concat();
        Ip::udp_with((from, source_port).into(), (to, port).into(), &payload)
    }
}
