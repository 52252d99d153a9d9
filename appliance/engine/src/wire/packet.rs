//! A parsed frame. It holds everything that later steps need, so none reads the frame again.

use std::net::{IpAddr, SocketAddr};

use picket_model::{Port, Protocol};

use super::key::{Address, End, Key, ip_address};
use super::sctp::Chunks;
use super::tcp::Segment;
use crate::DropReason;
use crate::settings::Preset;

/// The fields that are constant for a plain frame are adjacent, so one store writes them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Packet {
    /// The key of the innermost packet or, for an ICMP error, of the packet that it quotes.
    pub(crate) key: Key,
    pub(crate) body: Body,
    pub(crate) offsets: Offsets,
    /// How many tunnels enclose the packet.
    pub(crate) depth: u8,
    pub(crate) is_opaque: bool,
    pub(crate) sender: End,
    pub(crate) hop_limit: u8,
}

/// Where headers start in the frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets {
    pub ip: u16,
    /// Of the outermost IP header.
    pub outer_ip: u16,
    /// Of the innermost Ethernet header.
    pub ethernet: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Body {
    Tcp(Segment),
    Sctp(Chunks),
    /// UDP, or a protocol without ports.
    #[default]
    Datagram,
    /// IPv4 with an authentication header that is followed by VRRP, as keepalived can send.
    VrrpInAh,
    /// Any ICMP message but an error.
    Query {
        is_reply: bool,
        code: u8,
    },
    /// An ICMP error from `reporter`. The packet's `sender` is the end that the quoted packet was
    /// going to.
    Error {
        reporter: Address,
        message: u8,
    },
    Fragment(Extent),
    /// A frame that is not IP and matches this control protocol.
    Link(Preset),
    Invalid(DropReason),
    /// A later fragment in a handoff ring. It gets the verdict of the next message that is not
    /// `Chained`.
    Chained,
}

/// A fragment's byte range in its datagram. The packet's key then identifies the datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub start: u32,
    pub end: u32,
    pub is_last: bool,
}

impl Packet {
    /// Whether it has addresses.
    #[inline]
    pub fn is_ip(&self) -> bool {
        !matches!(self.body, Body::Link(_) | Body::Invalid(_) | Body::Chained)
    }

    /// The port is zero where there is none.
    #[inline]
    pub fn source(&self) -> SocketAddr {
        match self.body {
            Body::Error { reporter, .. } => (ip_address(reporter, self.key.is_v6()), 0).into(),
            _ => self.socket(self.sender),
        }
    }

    #[inline]
    pub fn destination(&self) -> SocketAddr {
        self.socket(self.sender.other())
    }

    fn socket(&self, end: End) -> SocketAddr {
        match self.body {
            Body::Error { .. } | Body::Fragment(_) => (self.key.address(end), 0).into(),
            _ => self.key.socket(end),
        }
    }

    #[inline]
    pub(crate) fn addresses(&self) -> [IpAddr; 2] {
        [self.source().ip(), self.destination().ip()]
    }

    /// The protocol, with the destination port or ICMP type. An ICMP reply has its request's type.
    /// A fragment of an incomplete datagram has none.
    pub fn port(&self) -> Option<Port> {
        let icmp = match self.key.is_v6() {
            true => Protocol::ICMPV6,
            false => Protocol::ICMP,
        };
        match self.body {
            Body::Fragment(_) => None,
            Body::Error { message, .. } => Some(Port::new(icmp, message.into())),
            _ => Some(self.key.port(self.sender)),
        }
    }

    /// Whether it was inside VXLAN, Geneve or IP-in-IP.
    pub fn is_tunnelled(&self) -> bool {
        self.depth > 0
    }

    /// Whether it is WireGuard or ESP, with other packets hidden inside.
    pub fn is_opaque(&self) -> bool {
        self.is_opaque
    }
}
