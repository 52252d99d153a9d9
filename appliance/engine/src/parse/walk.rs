//! The general parser, which reads any frame one header at a time.

use etherparse::EtherType;
use picket_model::Protocol;
use picket_policy::ClusterId;

use super::context::Parser;
use super::cursor::Cursor;
use super::ip::{self, ReadMode};
use super::tunnel::{ETHERNET, Overlay, Tunnel};
use super::{icmp, link, transport};
use crate::wire::{Body, Extent, IpTuple, Key, Scope, VRRP, ip_address};
use crate::{Arrival, DropReason, Frame, Packet};

/// The deepest nesting of tunnels.
const MAX_DEPTH: u8 = 2;

/// The authentication header (RFC 4302). Its first byte is the next protocol.
const AH: Protocol = Protocol(51);

/// Tells the parser that a frame is the first fragment of a complete datagram.
#[derive(Clone, Copy)]
pub struct Assembled {
    /// How many tunnels enclose the datagram. Any of them that was fragmented is also complete.
    pub depth: u8,
    pub payload_len: u32,
}

impl Parser<'_> {
    /// Reads any frame, one header at a time.
    #[inline(never)]
    pub fn walk<F: Frame>(
        self,
        arrival: &Arrival<F>,
        assembled: Option<Assembled>,
        packet: &mut Packet,
    ) {
        let frame = arrival.frame.bytes();
        let mut walk = Walk {
            parser: self,
            frame,
            rest: Cursor::new(frame, arrival.frame.wire_len()),
            scope: Scope::of(arrival),
            assembled,
            gateway_cluster: None,
            is_captured: F::IS_CAPTURED,
            packet,
        };
        if let Err(reason) = walk.all_layers() {
            walk.packet.body = Body::Invalid(reason);
        }
    }
}

impl Scope {
    #[inline(always)]
    fn of<F>(arrival: &Arrival<F>) -> Self {
        Self {
            from: arrival.from,
            to: arrival.to,
            vlans: 0,
        }
    }
}

/// One pass through a frame's headers.
struct Walk<'a> {
    parser: Parser<'a>,
    frame: &'a [u8],
    rest: Cursor<'a>,
    scope: Scope,
    assembled: Option<Assembled>,
    /// From any enclosing tunnel: see [`Tunnel::gateway_cluster`].
    gateway_cluster: Option<ClusterId>,
    is_captured: bool,
    packet: &'a mut Packet,
}

/// A tunnel, and the type of its payload.
type Inner = (Tunnel, EtherType);

impl Walk<'_> {
    #[inline(always)]
    fn all_layers(&mut self) -> Result<(), DropReason> {
        (self.packet.depth, self.packet.is_opaque) = (0, false);
        let Some(mut inside) = self.layer(ETHERNET, None)? else {
            return Ok(());
        };
        self.packet.offsets.outer_ip = self.packet.offsets.ip;
        for depth in 1..=MAX_DEPTH {
            self.packet.depth = depth;
            self.gateway_cluster = self.gateway_cluster.or(inside.0.gateway_cluster);
            match self.layer(inside.1, Some(inside.0))? {
                Some(deeper) => inside = deeper,
                None => return Ok(()),
            }
        }
        Err(DropReason::TooDeep)
    }

    /// Parses one packet. If it is a tunnel, stops at the start of the inner packet.
    #[inline(always)]
    fn layer(
        &mut self,
        mut kind: EtherType,
        tunnel: Option<Tunnel>,
    ) -> Result<Option<Inner>, DropReason> {
        let start = self.rest.bytes;
        if kind == ETHERNET {
            self.packet.offsets.ethernet = self.rest.offset_in(self.frame);
            kind = link::ethernet(&mut self.rest, &mut self.scope.vlans)?;
        }
        self.packet.offsets.ip = self.rest.offset_in(self.frame);
        let read_mode = self.read_mode();
        match kind {
            EtherType::IPV4 => {
                let header = ip::v4(&mut self.rest, read_mode)?;
                self.payload(header, tunnel)
            }
            EtherType::IPV6 => {
                let header = ip::v6(&mut self.rest, read_mode)?;
                self.payload(header, tunnel)
            }
            _ => {
                self.packet.body = Body::Link(link::control(start, kind, self.rest)?);
                Ok(None)
            }
        }
    }

    #[inline(always)]
    fn read_mode(&self) -> ReadMode {
        match self.assembled {
            Some(whole) if whole.depth == self.packet.depth => ReadMode::Whole(whole.payload_len),
            // This outer packet's length was checked when it was completed.
            Some(whole) if whole.depth > self.packet.depth => ReadMode::Whole(u16::MAX.into()),
            _ if self.is_captured => ReadMode::Captured,
            _ => ReadMode::AsIs,
        }
    }

    #[inline(always)]
    fn payload(
        &mut self,
        header: ip::Header,
        tunnel: Option<Tunnel>,
    ) -> Result<Option<Inner>, DropReason> {
        let (tuple, scope, snapshot) = (&header.tuple, self.scope, self.parser.snapshot);
        if let Some(tunnel) = tunnel.filter(|_| scope.from == scope.to)
            && tunnel.claims_receiving_cluster(
                snapshot,
                scope,
                ip_address(tuple.source, tuple.is_v6),
            )
        {
            return Err(DropReason::Spoofed);
        }
        let source = || {
            self.parser
                .hosts
                .get(snapshot, tuple.source, tuple.is_v6, scope.from)
        };
        if self.gateway_cluster.is_some() && source().cluster == self.gateway_cluster {
            return Err(DropReason::Spoofed);
        }
        self.packet.hop_limit = header.hop_limit;
        if let Some((piece, identification)) = header.fragment {
            self.fragment(*tuple, piece, identification);
            return Ok(None);
        }
        let ports = match tuple.protocol {
            Protocol::TCP => transport::tcp(self.rest, &mut self.packet.body)?,
            Protocol::SCTP => {
                let (ports, chunks) = transport::sctp(self.rest)?;
                self.packet.body = Body::Sctp(chunks);
                ports
            }
            Protocol::ICMP | Protocol::ICMPV6 => {
                let packet = &mut *self.packet;
                (packet.key, packet.sender, packet.body) =
                    icmp::message(self.rest, scope, &{ *tuple })?;
                return Ok(None);
            }
            AH if self.rest.bytes.first() == Some(&VRRP.0) => {
                self.packet.body = Body::VrrpInAh;
                [0, 0]
            }
            protocol => {
                let is_udp = protocol == Protocol::UDP;
                let ports = if is_udp {
                    transport::udp(&mut self.rest)?
                } else {
                    [0, 0]
                };
                if let Some(overlay) = Overlay::of(self.parser.tunnels, protocol, ports[1])
                    && let Some(tunnel) = Tunnel::of(self.parser, overlay, scope, tuple)?
                {
                    return Ok(Some((tunnel, overlay.enter(&mut self.rest)?)));
                }
                self.packet.is_opaque =
                    protocol == Protocol::ESP || is_udp && transport::is_opaque(ports, self.rest);
                self.packet.body = Body::Datagram;
                ports
            }
        };
        self.packet.sender = self.packet.key.set(scope, tuple, ports);
        Ok(None)
    }

    /// Keys a fragment by its datagram, as the receiving host will.
    #[inline]
    fn fragment(&mut self, mut tuple: IpTuple, piece: Extent, identification: u32) {
        if tuple.is_v6 {
            // Only the first fragment's next header counts (RFC 8200, 4.5).
            tuple.protocol = Protocol(0);
        }
        let (mut key, sender) = Key::new(self.scope, &tuple, [0, 0]);
        key.ports = [(identification >> 16) as u16, identification as u16];
        // The bits above the VLAN ids keep directions and tunnel depths apart.
        key.vlans |= u32::from(self.packet.depth) << 25 | u32::from(sender.0) << 24;
        (self.packet.key, self.packet.sender, self.packet.body) =
            (key, sender, Body::Fragment(piece));
    }
}
