//! The flow key.
//!
//! A key has two ends in a fixed order, so both directions of a flow have the same key. Each end
//! includes its side, because clusters may use the same addresses, and a packet that arrives on the
//! wrong side must not match.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use picket_model::{Port, Protocol};
use picket_policy::Side;
use wide::{u8x16, u32x4};

pub const VRRP: Protocol = Protocol(112);

/// One of a key's two ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct End(pub bool);

impl End {
    #[inline]
    pub fn other(self) -> Self {
        Self(!self.0)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// An IPv6 address, or an IPv4 address and twelve zeros.
pub type Address = [u8; 16];

#[inline(always)]
pub fn widen(address: [u8; 4]) -> Address {
    bytemuck::cast(u32x4::from([u32::from_ne_bytes(address), 0, 0, 0]))
}

#[inline]
pub fn ip_address(address: Address, is_v6: bool) -> IpAddr {
    match address {
        _ if is_v6 => Ipv6Addr::from(address).into(),
        _ => Ipv4Addr::from(bytemuck::cast::<_, [[u8; 4]; 4]>(address)[0]).into(),
    }
}

/// The sides and VLANs that a packet crosses.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub from: Side,
    pub to: Side,
    /// Up to two VLAN ids of twelve bits, the innermost lowest.
    pub vlans: u32,
}

/// The IP header's part of a key.
#[derive(Clone, Copy, Debug)]
pub struct IpTuple {
    pub source: Address,
    pub destination: Address,
    pub is_v6: bool,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub addresses: [Address; 2],
    /// For ICMP: the identifier, then the request's type and the requesting end.
    pub ports: [u16; 2],
    pub vlans: u32,
    pub sides: [u8; 2],
    pub protocol: u8,
    /// 4 or 6. Zero marks a vacant table entry, which no packet matches.
    pub version: u8,
}

impl Key {
    /// The key of a packet, and the end that sent it.
    pub fn new(scope: Scope, tuple: &IpTuple, ports: [u16; 2]) -> (Self, End) {
        let mut key = Self::default();
        let sender = key.set(scope, tuple, ports);
        (key, sender)
    }

    /// Makes this the key of a packet, and returns the end that sent it.
    #[inline(always)]
    pub fn set(&mut self, scope: Scope, tuple: &IpTuple, [source_port, port]: [u16; 2]) -> End {
        let sender = End(if scope.from == scope.to {
            let number = u128::from_ne_bytes;
            (number(tuple.source), source_port) > (number(tuple.destination), port)
        } else {
            scope.from > scope.to
        });
        // The direction is unpredictable, so it selects an index instead of a branch.
        (self.vlans, self.protocol) = (scope.vlans, tuple.protocol.0);
        self.version = if tuple.is_v6 { 6 } else { 4 };
        self.set_end(sender, tuple.source, source_port, scope.from);
        self.set_end(sender.other(), tuple.destination, port, scope.to);
        sender
    }

    #[inline(always)]
    fn set_end(&mut self, end: End, address: Address, port: u16, side: Side) {
        let at = end.index();
        (self.sides[at], self.ports[at], self.addresses[at]) = (side.0, port, address);
    }

    /// Makes this the key of the ICMP exchange that `requester` starts with `request`. Two hosts
    /// that ping each other with the same identifier get two flows.
    pub fn set_query(&mut self, request: u8, identifier: u16, requester: End) {
        self.ports = [
            identifier,
            u16::from_le_bytes([request, requester.0.into()]),
        ];
    }

    #[inline(always)]
    pub fn words(&self) -> &[u32; 11] {
        bytemuck::cast_ref(self)
    }

    pub fn is_vacant(&self) -> bool {
        self.version == 0
    }

    #[inline]
    pub fn is_v6(&self) -> bool {
        self.version == 6
    }

    #[inline]
    pub fn protocol(&self) -> Protocol {
        Protocol(self.protocol)
    }

    #[inline]
    pub fn address(&self, end: End) -> IpAddr {
        ip_address(self.addresses[end.index()], self.is_v6())
    }

    /// Calls `with` on the address of `end`. The call is inlined once for each family, which keeps
    /// the address in registers: an `IpAddr` in memory is unaligned, and reading it back stalls.
    #[inline(always)]
    pub fn with_address<T>(&self, end: End, mut with: impl FnMut(IpAddr) -> T) -> T {
        let address = self.addresses[end.index()];
        match self.is_v6() {
            true => with(ip_address(address, true)),
            false => with(ip_address(address, false)),
        }
    }

    #[inline]
    pub fn side(&self, end: End) -> Side {
        Side(self.sides[end.index()])
    }

    /// The address and port of `end`. The port is zero in a protocol that has none.
    pub fn socket(&self, end: End) -> SocketAddr {
        let has_ports = self.protocol().has_ports();
        let port = if has_ports {
            self.ports[end.index()]
        } else {
            0
        };
        SocketAddr::new(self.address(end), port)
    }

    /// The protocol and port that policy judges when `opener` opens this flow.
    #[inline]
    pub fn port(&self, opener: End) -> Port {
        let protocol = self.protocol();
        let number = match protocol.is_icmp() {
            true => self.ports[1] & 0xff,
            false => self.ports[opener.other().index()],
        };
        Port::new(protocol, number)
    }
}

impl PartialEq for Key {
    /// Compares three 16-byte vectors, of which the last two overlap.
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let part = |key: &Self, at: usize| -> u8x16 {
            bytemuck::pod_read_unaligned(&bytemuck::bytes_of(key)[at..at + 16])
        };
        let same = |at| part(self, at).simd_eq(part(other, at));
        (same(0) & same(16) & same(size_of::<Self>() - 16)).all()
    }
}

/// Whether `address` is multicast or the limited broadcast address.
#[inline]
pub fn is_group(address: IpAddr) -> bool {
    address.is_multicast() || matches!(address, IpAddr::V4(v4) if v4.is_broadcast())
}
