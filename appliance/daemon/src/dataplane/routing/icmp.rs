//! The ICMP errors of a router. Each goes back to the Ethernet address that its packet came from.

use std::net::IpAddr;

use etherparse::{Icmpv4Type, Icmpv6Type, IpNumber, LaxIpSlice, PacketBuilder, icmpv4, icmpv6};

use super::datagram::{Datagram, ETHERNET};
use super::neighbours::PortLink;

/// The longest error frame. It must fit any IPv6 link (RFC 4443, 2.4).
pub const MAX_ICMP_ERROR: usize = ETHERNET + 1280;

const QUOTE_V6: usize = 1280 - 40 - 8;
/// RFC 1812, 4.3.2.3.
const QUOTE_V4: usize = 576 - 20 - 8;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IcmpError {
    TimeExceeded,
    TooBig { mtu: u32 },
    NoRoute,
    Prohibited,
    NoNeighbour,
}

impl IcmpError {
    /// Writes the error for `frame`. `None` if the RFCs forbid one or the port has no source
    /// address.
    pub fn write<'a>(
        self,
        frame: &[u8],
        link: &PortLink,
        out: &'a mut [u8; MAX_ICMP_ERROR],
    ) -> Option<&'a [u8]> {
        let datagram = Datagram::of(frame).ok()?;
        let packet = &frame[ETHERNET..];
        if datagram.is_later_fragment() || is_error(packet) {
            return None;
        }
        let quote = |most: usize| &packet[..packet.len().min(datagram.len as usize).min(most)];
        let ethernet = PacketBuilder::ethernet2(link.mac, *frame[6..].first_chunk()?);
        let written = match (datagram.source, link.v4, link.v6) {
            (IpAddr::V4(to), IpAddr::V4(from), _) => ethernet
                .ipv4(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv4(self.v4())
                .write_to_slice(out, quote(QUOTE_V4)),
            (IpAddr::V6(to), _, Some(IpAddr::V6(from))) => ethernet
                .ipv6(from.octets(), to.octets(), HOP_LIMIT)
                .icmpv6(self.v6())
                .write_to_slice(out, quote(QUOTE_V6)),
            _ => return None,
        };
        Some(&out[..written.ok()?])
    }

    fn v4(self) -> Icmpv4Type {
        use icmpv4::DestUnreachableHeader as Code;
        Icmpv4Type::DestinationUnreachable(match self {
            Self::TimeExceeded => {
                return Icmpv4Type::TimeExceeded(icmpv4::TimeExceededCode::TtlExceededInTransit);
            }
            Self::TooBig { mtu } => Code::FragmentationNeeded {
                next_hop_mtu: mtu as u16,
            },
            Self::NoRoute => Code::Network,
            Self::Prohibited => Code::FilterProhibited,
            Self::NoNeighbour => Code::Host,
        })
    }

    fn v6(self) -> Icmpv6Type {
        use icmpv6::DestUnreachableCode as Code;
        Icmpv6Type::DestinationUnreachable(match self {
            Self::TimeExceeded => {
                return Icmpv6Type::TimeExceeded(icmpv6::TimeExceededCode::HopLimitExceeded);
            }
            Self::TooBig { mtu } => return Icmpv6Type::PacketTooBig { mtu },
            Self::NoRoute => Code::NoRoute,
            Self::Prohibited => Code::Prohibited,
            Self::NoNeighbour => Code::Address,
        })
    }
}

/// No error is sent for an error (RFC 1122, 3.2.2) or for a packet that cannot be parsed.
fn is_error(packet: &[u8]) -> bool {
    let Ok((ip, _)) = LaxIpSlice::from_slice(packet) else {
        return true;
    };
    let payload = ip.payload();
    matches!(
        (payload.ip_number, payload.payload),
        (IpNumber::ICMP, [3..=5 | 11 | 12, ..]) | (IpNumber::IPV6_ICMP, [..=127 | 137, ..])
    )
}
