//! The reply that rejects a packet: a TCP reset, or else ICMP "administratively prohibited".
//!
//! The box has no address, so the reply comes from the packet's destination. It goes back with the
//! packet's own VLAN tags and through the tunnel that it came in.

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::icmpv6::DestUnreachableCode;
use etherparse::{
    Icmpv4Type, Icmpv6Type, IpNumber, Ipv4HeaderSlice, Ipv6HeaderSlice, PacketBuilder, UdpHeader,
};

use super::key::is_group;
use super::packet::{Body, Packet};
use super::tcp::{Flags, Segment};

/// The largest reject frame.
pub const MAX_REJECT_LEN: usize = 768;

/// Enough of the packet for its sender to find the socket, and too little to amplify an attack.
const QUOTE_LEN: usize = 128;
const HOP_LIMIT: u8 = 64;

/// Resets, ICMP errors and packets for a group are never answered (RFC 1122, 3.2.2).
#[inline]
pub(crate) fn is_rejectable(frame: &[u8], packet: &Packet) -> bool {
    let is_request = match packet.body {
        Body::Tcp(segment) => !segment.flags.has(Flags::RST),
        Body::Query { is_reply, .. } => !is_reply,
        Body::Datagram | Body::VrrpInAh | Body::Sctp(_) => true,
        _ => false,
    };
    let is_reachable = match packet.depth {
        0 => true,
        1 => (frame.get(packet.offsets.outer_ip.into()..)).is_some_and(can_reverse_tunnel),
        _ => false,
    };
    is_request && is_reachable && !is_group(packet.destination().ip())
}

/// A tunnel cannot be reversed if its outer header is multicast or has IPv6 extension headers.
fn can_reverse_tunnel(outer: &[u8]) -> bool {
    const BARE: [IpNumber; 3] = [IpNumber::UDP, IpNumber::IPV4, IpNumber::IPV6];
    match Ipv6HeaderSlice::from_slice(outer) {
        Ok(v6) => !v6.destination_addr().is_multicast() && BARE.contains(&v6.next_header()),
        Err(_) => {
            Ipv4HeaderSlice::from_slice(outer).is_ok_and(|v4| !v4.destination_addr().is_multicast())
        }
    }
}

/// Writes the reject for `frame` into `out`. `packet` is the parsed frame, whose result had
/// `reject` set.
pub fn build_reject<'a>(
    frame: &[u8],
    packet: &Packet,
    out: &'a mut [u8; MAX_REJECT_LEN],
) -> Option<&'a [u8]> {
    let ip_at = usize::from(packet.offsets.ip);
    let (headers, inner) = out.split_at_mut_checked(ip_at)?;
    headers.copy_from_slice(frame.get(..ip_at)?);
    let len = ip_at + write_ip_reject(&frame[ip_at..], packet, inner)?;

    let out = &mut out[..len];
    swap_hardware_addresses(out)?;
    if packet.is_tunnelled() {
        if packet.offsets.ethernet != 0 {
            swap_hardware_addresses(out.get_mut(packet.offsets.ethernet.into()..)?)?;
        }
        reverse_tunnel(out.get_mut(packet.offsets.outer_ip.into()..)?)?;
    }
    Some(out)
}

/// Writes the IP packet that rejects `request`, and returns its length.
fn write_ip_reject(request: &[u8], packet: &Packet, out: &mut [u8]) -> Option<usize> {
    let (requester, responder) = (packet.source(), packet.destination());
    let (ip, request_len) = match Ipv6HeaderSlice::from_slice(request) {
        Ok(v6) => (
            PacketBuilder::ipv6(v6.destination(), v6.source(), HOP_LIMIT),
            40 + usize::from(v6.payload_length()),
        ),
        Err(_) => {
            let v4 = Ipv4HeaderSlice::from_slice(request).ok()?;
            (
                PacketBuilder::ipv4(v4.destination(), v4.source(), HOP_LIMIT),
                v4.total_len().into(),
            )
        }
    };
    let quote = &request[..request.len().min(request_len).min(QUOTE_LEN)];
    let written = match packet.body {
        // RFC 9293, 3.10.7.1.
        Body::Tcp(Segment { flags, ack, .. }) if flags.has(Flags::ACK) => ip
            .tcp(responder.port(), requester.port(), ack.0, 0)
            .rst()
            .write_to_slice(out, &[]),
        Body::Tcp(Segment { end, .. }) => ip
            .tcp(responder.port(), requester.port(), 0, 0)
            .rst()
            .ack(end.0)
            .write_to_slice(out, &[]),
        _ if requester.is_ipv6() => {
            let message = Icmpv6Type::DestinationUnreachable(DestUnreachableCode::Prohibited);
            ip.icmpv6(message).write_to_slice(out, quote)
        }
        _ => {
            let message =
                Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::FilterProhibited);
            ip.icmpv4(message).write_to_slice(out, quote)
        }
    };
    written.ok()
}

fn swap_hardware_addresses(ethernet: &mut [u8]) -> Option<()> {
    ethernet
        .get_mut(..12)
        .map(|addresses| addresses.rotate_left(6))
}

/// Swaps the addresses in the outer headers at the start of `packet`, and updates their lengths and
/// checksums.
fn reverse_tunnel(packet: &mut [u8]) -> Option<()> {
    if let Ok(outer) = Ipv6HeaderSlice::from_slice(packet) {
        let mut outer = outer.to_header();
        let (header, payload) = packet.split_at_mut(outer.header_len());
        (outer.source, outer.destination, outer.hop_limit) =
            (outer.destination, outer.source, HOP_LIMIT);
        outer.set_payload_length(payload.len()).ok()?;
        header.copy_from_slice(&outer.to_bytes());
        update_udp(outer.next_header, payload, |udp, rest| {
            udp.calc_checksum_ipv6(&outer, rest).ok()
        })
    } else {
        let outer = Ipv4HeaderSlice::from_slice(packet).ok()?;
        let mut outer = outer.to_header();
        let (header, payload) = packet.split_at_mut(outer.header_len());
        (outer.source, outer.destination, outer.time_to_live) =
            (outer.destination, outer.source, HOP_LIMIT);
        outer.more_fragments = false;
        outer.set_payload_len(payload.len()).ok()?;
        outer.header_checksum = outer.calc_header_checksum();
        header.copy_from_slice(&outer.to_bytes());
        update_udp(outer.protocol, payload, |udp, rest| {
            udp.calc_checksum_ipv4(&outer, rest).ok()
        })
    }
}

/// The ports stay as they are: both nodes listen on the destination port.
fn update_udp(
    protocol: IpNumber,
    payload: &mut [u8],
    checksum: impl Fn(&UdpHeader, &[u8]) -> Option<u16>,
) -> Option<()> {
    if protocol != IpNumber::UDP {
        return Some(());
    }
    let length = payload.len() as u16;
    let (header, rest) = payload.split_first_chunk_mut()?;
    let mut udp = UdpHeader {
        length,
        ..UdpHeader::from_bytes(*header)
    };
    udp.checksum = checksum(&udp, rest)?;
    *header = udp.to_bytes();
    Some(())
}
