//! What the parser makes of a frame: all that any later step needs, so that none reads it again.

use std::net::{IpAddr, SocketAddr};

use picket_model::{Port, Protocol};

use super::key::{Address, End, Key, ip_address};
use super::sctp::Chunks;
use super::tcp::Segment;
use crate::DropReason;
use crate::settings::Preset;

/// The fields that a plain frame gives constants are side by side, so one store writes them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Packet {
    /// Of the innermost packet; for an ICMP error, of the packet that it quotes.
    pub(crate) key: Key,
    pub(crate) body: Body,
    pub(crate) offsets: Offsets,
    /// How many tunnels it was taken out of.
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
    /// Any ICMP message but an error.
    Query {
        is_reply: bool,
        code: u8,
    },
    /// An ICMP error, sent by `reporter` in the name of the end `sender`.
    Error {
        reporter: Address,
        message: u8,
    },
    Fragment(Extent),
    /// Not IP, and shaped like this kind of control traffic.
    Link(Preset),
    Invalid(DropReason),
    /// A later fragment on its way to another worker. It shares the fate of the next real packet.
    Chained,
}

/// A fragment's place in its datagram. The packet's key then identifies the datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub start: u32,
    pub end: u32,
    pub is_last: bool,
}

impl Packet {
    /// Whether it has addresses.
    pub(crate) fn is_ip(&self) -> bool {
        !matches!(self.body, Body::Link(_) | Body::Invalid(_) | Body::Chained)
    }

    /// The port is zero where there is none.
    pub fn source(&self) -> SocketAddr {
        match self.body {
            Body::Error { reporter, .. } => (ip_address(reporter, self.key.is_v6()), 0).into(),
            _ => self.socket(self.sender),
        }
    }

    pub fn destination(&self) -> SocketAddr {
        self.socket(self.sender.other())
    }

    fn socket(&self, end: End) -> SocketAddr {
        match self.body {
            Body::Error { .. } | Body::Fragment(_) => (self.key.address(end), 0).into(),
            _ => self.key.socket(end),
        }
    }

    pub(crate) fn addresses(&self) -> [IpAddr; 2] {
        [self.source().ip(), self.destination().ip()]
    }

    /// Its protocol, with its destination port or ICMP type. An ICMP reply has its request's type.
    /// A stray fragment has none.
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
