//! IPv4 frames with valid checksums, built without picket's own parser.

use std::net::SocketAddrV4;

use pnet_packet::ethernet::{EtherTypes, MutableEthernetPacket};
use pnet_packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols};
use pnet_packet::ipv4::{self, MutableIpv4Packet};
use pnet_packet::tcp::{self, MutableTcpPacket};
use pnet_packet::udp::{self, MutableUdpPacket};

pub use pnet_packet::tcp::TcpFlags;

const IP_AT: usize = MutableEthernetPacket::minimum_packet_size();
const TRANSPORT_AT: usize = IP_AT + MutableIpv4Packet::minimum_packet_size();
const FITS: &str = "the frame has room for its headers";

/// The source and destination of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SocketPair {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
}

impl SocketPair {
    /// A MAC address that no interface in a lab has, so hosts discard what is sent to it.
    pub const UNUSED_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];

    pub fn reversed(self) -> Self {
        Self {
            from: self.to,
            to: self.from,
        }
    }

    /// A datagram of zeroes, in a frame of `length` bytes in all.
    pub fn udp(self, next_hop: [u8; 6], length: usize) -> Vec<u8> {
        let mut frame = self.ip(next_hop, IpNextHeaderProtocols::Udp, length);
        let mut udp = MutableUdpPacket::new(&mut frame[TRANSPORT_AT..]).expect(FITS);
        udp.set_source(self.from.port());
        udp.set_destination(self.to.port());
        udp.set_length((length - TRANSPORT_AT) as u16);
        udp.set_checksum(udp::ipv4_checksum(
            &udp.to_immutable(),
            self.from.ip(),
            self.to.ip(),
        ));
        frame
    }

    /// A segment for [`Self::UNUSED_MAC`], with no options and a full window.
    pub fn tcp(self, flags: u8, sequence: u32, acknowledged: u32, payload: &[u8]) -> Vec<u8> {
        let length = TRANSPORT_AT + MutableTcpPacket::minimum_packet_size() + payload.len();
        let mut frame = self.ip(Self::UNUSED_MAC, IpNextHeaderProtocols::Tcp, length);
        let mut tcp = MutableTcpPacket::new(&mut frame[TRANSPORT_AT..]).expect(FITS);
        tcp.set_source(self.from.port());
        tcp.set_destination(self.to.port());
        tcp.set_sequence(sequence);
        tcp.set_acknowledgement(acknowledged);
        tcp.set_data_offset(5);
        tcp.set_flags(flags);
        tcp.set_window(u16::MAX);
        tcp.set_payload(payload);
        tcp.set_checksum(tcp::ipv4_checksum(
            &tcp.to_immutable(),
            self.from.ip(),
            self.to.ip(),
        ));
        frame
    }

    fn ip(self, next_hop: [u8; 6], protocol: IpNextHeaderProtocol, length: usize) -> Vec<u8> {
        let mut frame = vec![0; length];
        let mut ethernet = MutableEthernetPacket::new(&mut frame).expect(FITS);
        ethernet.set_destination(next_hop.into());
        ethernet.set_source([2, 0, 0, 0, 0, 1].into());
        ethernet.set_ethertype(EtherTypes::Ipv4);

        let mut ip = MutableIpv4Packet::new(&mut frame[IP_AT..]).expect(FITS);
        ip.set_version(4);
        ip.set_header_length(5);
        ip.set_total_length((length - IP_AT) as u16);
        ip.set_ttl(64);
        ip.set_next_level_protocol(protocol);
        ip.set_source(*self.from.ip());
        ip.set_destination(*self.to.ip());
        ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
        frame
    }
}
