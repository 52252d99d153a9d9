//! UDP and ICMP.

use std::net::{IpAddr, SocketAddr};

use pnet::packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols};
use pnet::packet::udp::MutableUdpPacket;
use pnet::packet::util;

use super::ethernet::FITS;
use super::ip::Ip;

/// What an ICMP error reports.
#[derive(Clone, Copy, Debug)]
pub enum IcmpError {
    TooBig,
    PortUnreachable,
    TimeExceeded,
    Redirect,
}

impl Ip {
    /// A datagram of `len` zeroes.
    pub fn udp(from: SocketAddr, to: SocketAddr, len: usize) -> Self {
        Self::udp_with(from, to, &vec![0; len])
    }

    pub fn udp_with(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Self {
        let mut bytes = [&[0; 8], payload].concat();
        let mut header = MutableUdpPacket::new(&mut bytes).expect(FITS);
        header.set_source(from.port());
        header.set_destination(to.port());
        header.set_length(8 + payload.len() as u16);
        Self::new(from.ip(), to.ip(), IpNextHeaderProtocols::Udp.0, bytes).checksummed(3)
    }

    /// ICMP or ICMPv6, by the addresses. `body` follows the checksum.
    pub fn icmp(from: IpAddr, to: IpAddr, [kind, code]: [u8; 2], body: &[u8]) -> Self {
        let protocol = match from {
            IpAddr::V4(_) => IpNextHeaderProtocols::Icmp,
            IpAddr::V6(_) => IpNextHeaderProtocols::Icmpv6,
        };
        Self::new(from, to, protocol.0, [&[kind, code, 0, 0], body].concat()).checksummed(1)
    }

    pub fn ping(from: IpAddr, to: IpAddr, identifier: u16, len: usize) -> Self {
        let kind = if from.is_ipv4() { 8 } else { 128 };
        let body = [&identifier.to_be_bytes()[..], &vec![0; 2 + len]].concat();
        Self::icmp(from, to, [kind, 0], &body)
    }

    /// The reply to this [`ping`](Self::ping).
    pub fn pong(&self) -> Self {
        let kind = if self.source.is_ipv4() { 0 } else { 129 };
        Self::icmp(self.destination, self.source, [kind, 0], &self.payload[4..])
    }

    /// The ICMP error that `reporter` sends about this packet, with the shortest quote allowed.
    pub fn error(&self, reporter: IpAddr, error: IcmpError) -> Self {
        let ([v4, v6], word) = match error {
            IcmpError::TooBig => ([[3, 4], [2, 0]], 1280u32),
            IcmpError::PortUnreachable => ([[3, 3], [1, 4]], 0),
            IcmpError::TimeExceeded => ([[11, 0], [3, 0]], 0),
            IcmpError::Redirect => ([[5, 1], [137, 0]], 0),
        };
        let mut quote = self.bytes();
        quote.truncate((quote.len() - self.payload.len()) + 8);
        let kind = if reporter.is_ipv4() { v4 } else { v6 };
        let body = [&word.to_be_bytes()[..], &quote].concat();
        Self::icmp(reporter, self.source, kind, &body)
    }

    /// Fills in the checksum that is the payload's 16-bit word number `word`.
    pub(super) fn checksummed(mut self, word: usize) -> Self {
        let sum = self.checksum(word);
        let is_udp = self.protocol == IpNextHeaderProtocols::Udp.0;
        let sum = if is_udp && sum == 0 { u16::MAX } else { sum };
        self.payload[2 * word..][..2].copy_from_slice(&sum.to_be_bytes());
        self
    }

    /// What the checksum in the payload's 16-bit word number `word` should be.
    pub fn checksum(&self, word: usize) -> u16 {
        let (data, protocol) = (&self.payload, IpNextHeaderProtocol(self.protocol));
        match (self.source, self.destination) {
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                util::ipv6_checksum(data, word, &[], &from, &to, protocol)
            }
            (IpAddr::V4(from), IpAddr::V4(to)) if protocol != IpNextHeaderProtocols::Icmp => {
                util::ipv4_checksum(data, word, &[], &from, &to, protocol)
            }
            _ => util::checksum(data, word),
        }
    }
}
