//! Fast parsers for the frames that make up nearly all traffic: TCP or UDP in untagged Ethernet and
//! plain IP, bare or in VXLAN, from one side to another.
//!
//! They never declare a frame invalid. For anything unusual they return `None`, possibly after
//! overwriting part of the packet, and `walk` parses the frame from the start. Debug builds compare
//! every result with `walk`'s. `len` is always the whole frame's length.

use picket_model::Protocol;
use picket_policy::Side;

use super::context::Parser;
use super::cursor::{Cursor, be16, bytes};
use super::transport;
use super::tunnel::{Overlay, Tunnel};
use crate::Packet;
use crate::wire::{Body, IpTuple, Offsets, Scope, widen};

const ETHERNET_LEN: usize = 14;
const UDP_AND_VXLAN_LEN: usize = 16;

/// Parses TCP outside any tunnel. It is not inlined, so that it needs few registers.
#[inline(never)]
pub fn segment(frame: &[u8], len: usize, sides: [Side; 2], packet: &mut Packet) -> Option<()> {
    // 50 bytes cover IPv4 and the TCP fields that are read, so one bounds check serves them all.
    match frame.first_chunk::<50>()?[12] {
        0x08 => V4::carrying(Protocol::TCP, frame, len)?.tcp(Scope::between(sides)?, 0, packet),
        _ => segment_v6(frame, len, sides, packet),
    }
}

#[inline(never)]
fn segment_v6(frame: &[u8], len: usize, sides: [Side; 2], packet: &mut Packet) -> Option<()> {
    V6::carrying(Protocol::TCP, frame, len)?.tcp(Scope::between(sides)?, 0, packet)
}

/// Parses UDP, or TCP or UDP in VXLAN.
#[inline(always)]
pub fn datagram(
    parser: Parser<'_>,
    frame: &[u8],
    len: usize,
    sides: [Side; 2],
    packet: &mut Packet,
) -> Option<()> {
    let scope = Scope::between(sides)?;
    match V4::new(frame, len) {
        Some(ip) => ip.outer_udp(parser, scope, packet),
        None => V6::new(frame, len)?.outer_udp(parser, scope, packet),
    }
}

impl Scope {
    #[inline(always)]
    fn between([from, to]: [Side; 2]) -> Option<Self> {
        (from != to).then_some(Self { from, to, vlans: 0 })
    }
}

/// An Ethernet header, then an unfragmented IP packet with no options whose payload is at `AT`.
struct Ip<'a, const AT: usize> {
    header: &'a [u8; AT],
    payload_len: usize,
    /// The readable bytes from the payload on. They may end before or after the payload does.
    tail: &'a [u8],
}

type V4<'a> = Ip<'a, 34>;
type V6<'a> = Ip<'a, 54>;

impl<'a, const AT: usize> Ip<'a, AT> {
    const IS_V6: bool = AT == 54;
    const PROTOCOL_AT: usize = if Self::IS_V6 { 20 } else { 23 };

    #[inline(always)]
    fn new(frame: &'a [u8], len: usize) -> Option<Self> {
        const IPV4_WITHOUT_OPTIONS: u32 = u32::from_le_bytes([0x08, 0x00, 0x45, 0]);
        const IPV6: u32 = u32::from_le_bytes([0x86, 0xdd, 0x60, 0]);
        const FRAGMENT_BITS: u16 = 0x3fff;
        let (header, tail) = frame.split_first_chunk::<AT>()?;
        let start = u32::from_le_bytes(*header[12..].first_chunk()?);
        let payload_len = if Self::IS_V6 {
            (start & 0xf0_ffff == IPV6).then_some(())?;
            usize::from(be16(header, 18))
        } else {
            (start & 0xff_ffff == IPV4_WITHOUT_OPTIONS).then_some(())?;
            (be16(header, 20) & FRAGMENT_BITS == 0).then_some(())?;
            usize::from(be16(header, 16)).checked_sub(20)?
        };
        (AT + payload_len <= len).then_some(Self {
            header,
            payload_len,
            tail,
        })
    }

    /// Like [`Self::new`], but checks the protocol first.
    #[inline(always)]
    fn carrying(protocol: Protocol, frame: &'a [u8], len: usize) -> Option<Self> {
        (*frame.get(Self::PROTOCOL_AT)? == protocol.0).then(|| Self::new(frame, len))?
    }

    #[inline(always)]
    fn protocol(&self) -> Protocol {
        Protocol(self.header[Self::PROTOCOL_AT])
    }

    #[inline(always)]
    fn tuple(&self) -> IpTuple {
        let address = |v4_at, v6_at| match Self::IS_V6 {
            true => bytes(self.header, v6_at),
            false => widen(bytes(self.header, v4_at)),
        };
        IpTuple {
            source: address(26, 22),
            destination: address(30, 38),
            is_v6: Self::IS_V6,
            protocol: self.protocol(),
        }
    }

    #[inline(always)]
    fn tcp(&self, scope: Scope, start: usize, packet: &mut Packet) -> Option<()> {
        let header = self.tail.first_chunk()?;
        let header_len = transport::tcp_header_len(header[12]).ok()?;
        let data_len = self.payload_len.checked_sub(header_len)?;
        let segment = transport::segment(header, data_len);
        packet.body = Body::Tcp(segment);
        self.fill(transport::ports(header), scope, start, packet);
        transport::finish_segment(&mut packet.body, self.tail);
        Some(())
    }

    #[inline(always)]
    fn outer_udp(&self, parser: Parser<'_>, scope: Scope, packet: &mut Packet) -> Option<()> {
        let (ports, mut rest) = self.udp()?;
        let Some(overlay) = Overlay::of(parser.tunnels, Protocol::UDP, ports[1]) else {
            return self.fill_udp((ports, rest), scope, 0, packet);
        };
        matches!(overlay, Overlay::Vxlan).then_some(())?;
        Tunnel::of(parser, Overlay::Vxlan, scope, &self.tuple()).ok()??;
        overlay.enter(&mut rest).ok()?;
        let start = AT + UDP_AND_VXLAN_LEN;
        match V4::new(rest.bytes, rest.len) {
            Some(ip) => ip.inner(parser, scope, start, packet),
            None => V6::new(rest.bytes, rest.len)?.inner(parser, scope, start, packet),
        }
    }

    #[inline(always)]
    fn inner(
        &self,
        parser: Parser<'_>,
        scope: Scope,
        start: usize,
        packet: &mut Packet,
    ) -> Option<()> {
        if self.protocol() == Protocol::TCP {
            return self.tcp(scope, start, packet);
        }
        let (ports, rest) = self.udp()?;
        match Overlay::of(parser.tunnels, Protocol::UDP, ports[1]) {
            None => self.fill_udp((ports, rest), scope, start, packet),
            Some(_) => None,
        }
    }

    /// The UDP ports and payload.
    #[inline(always)]
    fn udp(&self) -> Option<([u16; 2], Cursor<'a>)> {
        (self.protocol() == Protocol::UDP).then_some(())?;
        let readable = &self.tail[..self.payload_len.min(self.tail.len())];
        let mut rest = Cursor::new(readable, self.payload_len);
        Some((transport::udp(&mut rest).ok()?, rest))
    }

    #[inline(always)]
    fn fill_udp(
        &self,
        (ports, payload): ([u16; 2], Cursor<'_>),
        scope: Scope,
        start: usize,
        packet: &mut Packet,
    ) -> Option<()> {
        self.fill(ports, scope, start, packet);
        (packet.body, packet.is_opaque) = (Body::Datagram, transport::is_opaque(ports, payload));
        Some(())
    }

    /// `start` is the offset of this packet's Ethernet header in the frame.
    #[inline(always)]
    fn fill(&self, ports: [u16; 2], scope: Scope, start: usize, packet: &mut Packet) {
        packet.hop_limit = self.header[if Self::IS_V6 { 21 } else { 22 }];
        packet.sender = packet.key.set(scope, &self.tuple(), ports);
        packet.offsets = Offsets {
            ip: (start + ETHERNET_LEN) as u16,
            outer_ip: ETHERNET_LEN as u16,
            ethernet: start as u16,
        };
        (packet.depth, packet.is_opaque) = ((start != 0).into(), false);
    }
}
