//! A shortcut for the frames that make up nearly all traffic: TCP or UDP in untagged Ethernet and
//! plain IP, bare or in VXLAN. It saves about a quarter of a packet's instructions.
//!
//! It never judges a frame invalid. Whatever is at all unusual it declines, and the walk reads it
//! from the start. Debug builds check every answer against the walk's.

use picket_model::Protocol;

use super::cursor::{Cursor, be16};
use super::tunnel::{Overlay, Tunnel};
use super::{Parser, transport};
use crate::Packet;
use crate::key::{Key, Route, Scope, widen};
use crate::packet::{Body, Offsets};

const ETHERNET_LEN: usize = 14;

/// Fills in `packet`, or returns `None` having perhaps spoiled it. `len` is the frame's whole length.
#[inline(always)]
pub fn parse(
    parser: Parser<'_>,
    frame: &[u8],
    len: usize,
    scope: Scope,
    packet: &mut Packet,
) -> Option<()> {
    let outer = Express {
        parser,
        scope,
        start: 0,
    };
    let Some((start, len)) = outer.frame(frame, len, packet)? else {
        return Some(());
    };
    let inner = Express { start, ..outer };
    inner
        .frame(frame.get(start..)?, len, packet)?
        .is_none()
        .then_some(())
}

#[derive(Clone, Copy)]
struct Express<'a> {
    parser: Parser<'a>,
    scope: Scope,
    /// Of this Ethernet header, in the whole frame.
    start: usize,
}

/// The start and length of the frame inside a VXLAN packet, if it was one.
type Inside = Option<(usize, usize)>;

impl Express<'_> {
    #[inline(always)]
    fn frame(self, frame: &[u8], len: usize, packet: &mut Packet) -> Option<Inside> {
        const IPV4_WITHOUT_OPTIONS: [u8; 3] = [0x08, 0x00, 0x45];
        const FRAGMENT_BITS: u16 = 0x3fff;
        let v4 = frame.first_chunk::<34>()?;
        if v4[12..15] == IPV4_WITHOUT_OPTIONS && be16(v4, 20) & FRAGMENT_BITS == 0 {
            let route = Route {
                source: widen(*v4[26..].first_chunk()?),
                destination: widen(*v4[30..].first_chunk()?),
                is_v6: false,
                protocol: Protocol(v4[23]),
            };
            packet.hop_limit = v4[22];
            let end = ETHERNET_LEN + usize::from(be16(v4, 16));
            return self.transport::<34>(frame, (end <= len).then_some(end)?, &route, packet);
        }
        let v6 = frame.first_chunk::<54>()?;
        if v6[12..14] != [0x86, 0xdd] || v6[14] >> 4 != 6 {
            return None;
        }
        let route = Route {
            source: *v6[22..].first_chunk()?,
            destination: *v6[38..].first_chunk()?,
            is_v6: true,
            protocol: Protocol(v6[20]),
        };
        packet.hop_limit = v6[21];
        let end = 54 + usize::from(be16(v6, 18));
        self.transport::<54>(frame, (end <= len).then_some(end)?, &route, packet)
    }

    /// Reads the transport header at `AT` of an IP packet that ends at `end`.
    #[inline(always)]
    fn transport<const AT: usize>(
        self,
        frame: &[u8],
        end: usize,
        route: &Route,
        packet: &mut Packet,
    ) -> Option<Inside> {
        let len = end.checked_sub(AT)?;
        let mut rest = Cursor::new(frame.get(AT..end.min(frame.len()))?, len);
        let ports;
        if route.protocol == Protocol::TCP {
            let segment;
            (ports, segment) = transport::tcp(rest).ok()?;
            (packet.body, packet.is_opaque) = (Body::Tcp(segment), false);
        } else if route.protocol == Protocol::UDP {
            ports = transport::udp(&mut rest).ok()?;
            if let Some(overlay) = Overlay::of(self.parser.tunnels, Protocol::UDP, ports[1]) {
                let is_simple = matches!(overlay, Overlay::Vxlan)
                    && self.start == 0
                    && self.scope.from != self.scope.to;
                is_simple.then_some(())?;
                Tunnel::of(self.parser, self.scope, route).ok()??;
                overlay.enter(&mut rest).ok()?;
                return Some(Some((AT + 16, rest.len)));
            }
            (packet.body, packet.is_opaque) = (Body::Datagram, transport::is_opaque(ports, rest));
        } else {
            return None;
        }
        (packet.key, packet.sender) = Key::new(self.scope, route, ports);
        packet.depth = (self.start != 0).into();
        packet.offsets = Offsets {
            ip: (self.start + ETHERNET_LEN) as u16,
            outer_ip: ETHERNET_LEN as u16,
            ethernet: self.start as u16,
        };
        Some(None)
    }
}
