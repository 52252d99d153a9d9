//! IP control traffic that passes without a policy lookup or a flow.
//!
//! It must not let a pod bypass policy. Pods need neighbour and multicast listener discovery, so
//! those pass if their hop limit keeps them on the link; only the receiving kernel reads them. The
//! other protocols never pass from or to a pod.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use picket_model::{Port, Protocol};
use picket_policy::{AddressKind, Location, Snapshot};

use crate::parse::{Host, HostKind, Overlay};
use crate::settings::{Control, Preset};
use crate::wire::{Body, Flags, VRRP};
use crate::{DropReason, Packet, Settings, Verdict};

const IGMP: Protocol = Protocol(2);
const OSPF: Protocol = Protocol(89);
const BGP_PORT: u16 = 179;
/// Single hop, echo, multihop, and on the members of a LAG.
const BFD_PORTS: [u16; 4] = [3784, 3785, 4784, 6784];

/// Whether a packet that has no flow matches an enabled preset.
#[inline(always)]
pub fn passes(packet: &Packet, settings: &Control, snapshot: &Snapshot) -> bool {
    let may_pass = !packet.key.protocol().has_ports() || !settings.routers.is_empty();
    may_pass && matches_preset(packet, settings, snapshot)
}

#[inline(never)]
fn matches_preset(packet: &Packet, settings: &Control, snapshot: &Snapshot) -> bool {
    let Some(preset) = preset(packet, |address| is_router(address, settings))
        .filter(|preset| settings.presets.contains(preset))
    else {
        return false;
    };
    let [source, destination] = locate_ends(packet, snapshot);
    let is_for_anyone = matches!(preset, Preset::Nd | Preset::Mld);
    !source.is_elsewhere()
        && (is_for_anyone || !leads_to_pod(&source) && !leads_to_pod(&destination))
}

/// Gives a denial the reason `not_router` if the packet would pass with both of its ends in `routers`.
#[inline]
pub fn refine_denial(
    verdict: Verdict,
    packet: &Packet,
    settings: &Control,
    snapshot: &Snapshot,
) -> Verdict {
    let is_routing_port = |port: &u16| *port == BGP_PORT || BFD_PORTS.contains(port);
    let lacks_routers = (packet.key.protocol() == OSPF
        || packet.key.ports.iter().any(is_routing_port))
        && matches!(
            verdict,
            Verdict::Drop(DropReason::Policy | DropReason::Multicast | DropReason::LinkLocal)
        )
        && passes_between_routers(packet, settings, snapshot);
    match lacks_routers {
        true => Verdict::Drop(DropReason::NotRouter),
        false => verdict,
    }
}

#[cold]
fn passes_between_routers(packet: &Packet, settings: &Control, snapshot: &Snapshot) -> bool {
    preset(packet, |_| true).is_some_and(|preset| {
        matches!(preset, Preset::Bgp | Preset::Bfd | Preset::Ospf)
            && settings.presets.contains(&preset)
    }) && !locate_ends(packet, snapshot).iter().any(leads_to_pod)
}

fn preset(packet: &Packet, is_router: impl Fn(IpAddr) -> bool) -> Option<Preset> {
    let [source, destination] = packet.addresses();
    let (from_router, to_router) = (is_router(source), is_router(destination));
    let between_routers = from_router && to_router;
    let Port { protocol, number } = packet.key.port(packet.sender);
    let on_link = match source {
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
        IpAddr::V4(_) => false,
    };
    let to_group = |v4: u8, v6: u16| {
        destination == Ipv4Addr::new(224, 0, 0, v4)
            || destination == Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, v6)
    };
    let is_discovery =
        packet.hop_limit == 255 && matches!(packet.body, Body::Query { code: 0, .. });
    let is_listener = packet.hop_limit == 1 && destination.is_multicast();

    let (preset, fits) = match (protocol, number) {
        // Solicitations and neighbour advertisements; then router advertisements and redirects.
        (Protocol::ICMPV6, 133 | 135 | 136) => (Preset::Nd, is_discovery),
        (Protocol::ICMPV6, 134 | 137) => (Preset::Nd, is_discovery && on_link),
        (Protocol::ICMPV6, 130..=132 | 143) => (Preset::Mld, is_listener && on_link),
        (IGMP, _) => (Preset::Igmp, is_listener),
        (VRRP, _) => (
            Preset::Vrrp,
            between_routers || packet.hop_limit == 255 && to_group(18, 0x12),
        ),
        _ if packet.body == Body::VrrpInAh => (
            Preset::Vrrp,
            packet.hop_limit == 255 && (between_routers || to_group(18, 0x12)),
        ),
        (OSPF, _) => (
            Preset::Ospf,
            from_router && (to_router || to_group(5, 5) || to_group(6, 6)),
        ),
        (Protocol::UDP, port) => (Preset::Bfd, between_routers && BFD_PORTS.contains(&port)),
        (Protocol::TCP, port) => {
            // A SYN from port 179 would open any other port of the far router.
            let is_reply = packet.source().port() == BGP_PORT
                && matches!(packet.body, Body::Tcp(segment) if segment.flags != Flags::SYN);
            (
                Preset::Bgp,
                between_routers && (port == BGP_PORT || is_reply),
            )
        }
        _ => return None,
    };
    fits.then_some(preset)
}

/// Whether an ICMP error quotes traffic that has no flow: a tunnel's outer packet, or BGP between
/// routers. Both need path MTU discovery.
pub fn quotes_untracked_traffic(
    error: &Packet,
    reporter: &Location,
    settings: &Settings,
    snapshot: &Snapshot,
) -> bool {
    let (key, quoted_sender) = (&error.key, error.sender.other());
    let Port { protocol, number } = key.port(quoted_sender);
    let ends = locate_ends(error, snapshot);
    let is_tunnel = Overlay::of(&settings.tunnels, protocol, number).is_some()
        && ends
            .iter()
            .all(|end| Host::at(end, snapshot).kind != HostKind::Other);
    let is_bgp = protocol == Protocol::TCP
        && key.ports.contains(&BGP_PORT)
        && ends
            .iter()
            .all(|end| is_router(end.address(), &settings.control) && !leads_to_pod(end));
    (is_tunnel || is_bgp) && reporter.kind() != AddressKind::Pod
}

/// Locates the sender's end of the key, then the receiver's.
fn locate_ends(packet: &Packet, snapshot: &Snapshot) -> [Location; 2] {
    let locate = |end| snapshot.locate(packet.key.address(end), packet.key.side(end));
    [packet.sender, packet.sender.other()].map(locate)
}

fn is_router(address: IpAddr, settings: &Control) -> bool {
    settings.routers.iter().any(|range| range.contains(address))
}

fn leads_to_pod(location: &Location) -> bool {
    !matches!(
        location.kind(),
        AddressKind::Node | AddressKind::Network | AddressKind::Outside
    )
}
