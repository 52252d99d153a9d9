//! The overlays of network plugins and of Liqo: VXLAN, Geneve and IP-in-IP.

use std::net::IpAddr;

use etherparse::EtherType;
use picket_model::Protocol;
use picket_policy::{ClusterId, Snapshot};

use super::context::Parser;
use super::cursor::{Cursor, be16};
use super::host_cache::HostKind;
use crate::DropReason;
use crate::settings::Tunnels;
use crate::wire::{IpTuple, Scope, ip_address};

/// The type of a payload that starts with an Ethernet header.
pub const ETHERNET: EtherType = EtherType(0x6558);

#[derive(Clone, Copy)]
pub enum Overlay {
    Vxlan,
    Geneve,
    Ip(EtherType),
}

impl Overlay {
    /// The overlay that uses this protocol and destination port, if any.
    #[inline(always)]
    pub fn of(settings: &Tunnels, protocol: Protocol, port: u16) -> Option<Self> {
        // `contains` is made for long lists, and takes four times as long on these.
        #[allow(clippy::manual_contains)]
        let is_in = |ports: &[u16]| ports.iter().any(|it| *it == port);
        match protocol {
            Protocol::UDP if is_in(&settings.vxlan_ports) => Some(Self::Vxlan),
            Protocol::UDP if is_in(&settings.geneve_ports) => Some(Self::Geneve),
            Protocol(4) if settings.ip_in_ip => Some(Self::Ip(EtherType::IPV4)),
            Protocol(41) if settings.ip_in_ip => Some(Self::Ip(EtherType::IPV6)),
            _ => None,
        }
    }

    /// Skips the overlay's header, and returns the type of its payload.
    #[inline(always)]
    pub fn enter(self, rest: &mut Cursor<'_>) -> Result<EtherType, DropReason> {
        match self {
            Self::Ip(ether_type) => Ok(ether_type),
            Self::Vxlan => {
                /// VXLAN-GPE's flag, after which there may be no Ethernet header.
                const NEXT_PROTOCOL: u8 = 0x04;
                let is_plain = rest.take::<8>()?[0] & NEXT_PROTOCOL == 0;
                is_plain.then_some(ETHERNET).ok_or(DropReason::Malformed)
            }
            Self::Geneve => {
                let header = rest.take::<8>()?;
                let (version, options) = (header[0] >> 6, usize::from(header[0] & 0x3f) * 4);
                rest.skip(options)?;
                let payload = EtherType(be16(header, 2));
                let is_known = matches!(payload, ETHERNET | EtherType::IPV4 | EtherType::IPV6);
                (version == 0 && is_known)
                    .then_some(payload)
                    .ok_or(DropReason::Malformed)
            }
        }
    }
}

/// A tunnel between two nodes, from a node to the group address that nodes flood to, or between a
/// node and a gateway pod of its own cluster.
#[derive(Clone, Copy)]
pub struct Tunnel {
    /// The receiving node's cluster, if it is not the sending node's too.
    far_cluster: Option<ClusterId>,
    /// The sender's cluster, if the sender is a gateway. A gateway relays only what other clusters
    /// send, and they choose its source, so nothing inside may claim to be from this cluster.
    pub gateway_cluster: Option<ClusterId>,
}

impl Tunnel {
    /// The tunnel that an overlay packet is in. `None` means that it is ordinary traffic.
    #[inline(always)]
    pub fn of(
        parser: Parser<'_>,
        overlay: Overlay,
        scope: Scope,
        tuple: &IpTuple,
    ) -> Result<Option<Self>, DropReason> {
        use HostKind::{Gateway, Node, Other};
        let host = |address, side| {
            let mut host = parser
                .hosts
                .get(parser.snapshot, address, tuple.is_v6, side);
            if host.kind == Gateway && !matches!(overlay, Overlay::Geneve) {
                host.kind = Other;
            }
            host
        };
        let sender = host(tuple.source, scope.from);
        let receiver = host(tuple.destination, scope.to);
        match (sender.kind, receiver.kind) {
            (Node, Node) => {}
            (Node, Gateway) | (Gateway, Node) if sender.cluster == receiver.cluster => {}
            (Node, Other) if ip_address(tuple.destination, tuple.is_v6).is_multicast() => {}
            (Node | Other, Other) => return Ok(None),
            // Passed unread, it would be unwrapped beyond the reach of policy. A gateway's
            // receiver may be a node under an address that picket does not know.
            _ => return Err(DropReason::TunnelSource),
        }
        if sender.is_elsewhere {
            return Err(DropReason::Spoofed);
        }
        let is_far = receiver.kind == Node && receiver.cluster != sender.cluster;
        Ok(Some(Self {
            far_cluster: receiver.cluster.filter(|_| is_far),
            gateway_cluster: sender.cluster.filter(|_| sender.kind == Gateway),
        }))
    }

    /// Whether an inner packet's source belongs to the cluster that receives the tunnel. This
    /// replaces the spoofing check when both ends are on one side, as in a capture.
    pub fn claims_receiving_cluster(
        self,
        snapshot: &Snapshot,
        scope: Scope,
        source: IpAddr,
    ) -> bool {
        self.far_cluster.is_some()
            && snapshot.locate(source, scope.from).cluster() == self.far_cluster
    }
}
