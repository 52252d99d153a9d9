//! The packets that a routed port may send to the host. `docs/routed.md` lists them.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use picket_netdev::nftables::Offset::{Network, Transport};
use picket_netdev::nftables::{Chain, Hook, Rule};

/// The limit on a port's [`HostService`]s. With [`MAX_SUBNETS`], it keeps a table small enough for
/// one netlink datagram.
pub const MAX_HOST_SERVICES: usize = 128;
/// The limit on a port's subnets.
pub const MAX_SUBNETS: usize = 128;

/// What each drop counter counts, in the order of the rules.
pub const DROP_PROTOCOLS: [&str; 3] = ["tcp", "udp", "other"];

const ICMP: u8 = 1;
const IGMP: u8 = 2;
const TCP: u8 = 6;
const UDP: u8 = 17;
const AH: u8 = 51;
const ICMPV6: u8 = 58;
const OSPF: u8 = 89;
const VRRP: u8 = 112;

/// Packets that may reach the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostService {
    Any,
    /// All of one IP protocol.
    Protocol(u8),
    /// Destination ports of TCP, UDP or SCTP.
    Ports(u8, RangeInclusive<u16>),
    /// Values of the first byte after the IP header, which in ICMP and ICMPv6 is the type.
    Types(u8, RangeInclusive<u8>),
}

use HostService::{Any, Ports, Protocol, Types};

const FROM_ANYWHERE: [HostService; 6] = [
    // Echo reply and request.
    Types(ICMP, 0..=0),
    Types(ICMP, 8..=8),
    Types(ICMPV6, 128..=129),
    // Errors: unreachable, too big, time exceeded and parameter problem.
    Types(ICMP, 3..=3),
    Types(ICMP, 11..=12),
    Types(ICMPV6, 1..=4),
];

const FROM_THE_LINK: [HostService; 12] = [
    // MLD (130 to 132, and 143) and neighbour discovery, without its redirect.
    Types(ICMPV6, 130..=136),
    Types(ICMPV6, 143..=143),
    Protocol(IGMP),
    Protocol(VRRP),
    Protocol(OSPF),
    // The first byte of AH is the protocol that it carries.
    Types(AH, VRRP..=VRRP),
    Types(AH, OSPF..=OSPF),
    // BGP
    Ports(TCP, 179..=179),
    // BFD's control and echo packets, and its multihop sessions.
    Ports(UDP, 3784..=3785),
    Ports(UDP, 4784..=4784),
    // DHCP and DHCPv6
    Ports(UDP, 67..=68),
    Ports(UDP, 546..=547),
];

/// Destinations that no router forwards.
const LINK_DESTINATIONS: [IpNet; 3] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 24)),
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::BROADCAST, 32)),
    IpNet::V6(Ipv6Net::new_assert(
        Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0),
        16,
    )),
];
const LINK_LOCAL: IpNet = IpNet::V6(Ipv6Net::new_assert(
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0),
    10,
));

/// Linux takes the local ports of outgoing connections from this range by default.
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=u16::MAX;

/// Connection tracking reassembles fragments at priority -400.
const BEFORE_REASSEMBLY: i32 = -450;

/// The facts about one port that its rules depend on.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PortRules {
    pub interface: String,
    pub subnets: Vec<IpNet>,
    pub services: Vec<HostService>,
    /// The interfaces that the kernel may forward to and from. None, unless the port fails open.
    pub forwards_to: Vec<String>,
}

impl PortRules {
    pub fn chains(&self, priority: i32, with_counters: bool) -> Vec<Chain> {
        let mut from_port = vec![Rule::default().reply().accept(), untracked_reply().accept()];
        from_port.extend(FROM_ANYWHERE.iter().chain(&self.services).map(accept));
        from_port.extend(self.link_tests().map(|rule| rule.jump("from_link")));
        if with_counters {
            let any = Rule::default;
            from_port.extend(
                [any().protocol(TCP), any().protocol(UDP), any()].map(|rule| rule.counter().drop()),
            );
        } else {
            from_port.push(Rule::default().drop());
        }
        let input = Rule::default()
            .input_interface(&self.interface)
            .jump("from_port");
        let chain = |name, hook, rules| Chain { name, hook, rules };
        let mut chains = vec![
            chain("input", Some((Hook::Input, priority)), vec![input]),
            chain("from_port", None, from_port),
            chain(
                "from_link",
                None,
                FROM_THE_LINK.iter().map(accept).collect(),
            ),
            chain(
                "forward",
                Some((Hook::Forward, priority)),
                self.forward_rules(),
            ),
        ];
        if !self.forwards_to.is_empty() {
            // A border's connections would fill the kernel's table, and lock the host's own out.
            let transit = Rule::default()
                .input_interface(&self.interface)
                .for_another_host();
            let hook = (Hook::Prerouting, BEFORE_REASSEMBLY);
            chains.push(chain("untracked", Some(hook), vec![transit.notrack()]));
        }
        chains
    }

    fn forward_rules(&self) -> Vec<Rule> {
        let from = |name: &str| Rule::default().input_interface(name);
        let own = &self.interface;
        let with = |port: &String| {
            [
                from(own).output_interface(port),
                from(port).output_interface(own),
            ]
        };
        let allowed = self.forwards_to.iter().flat_map(with).map(Rule::accept);
        let others = [from(own), Rule::default().output_interface(own)];
        allowed.chain(others.map(Rule::drop)).collect()
    }

    /// A packet that passes any of these tests counts as sent on the port's own link.
    fn link_tests(&self) -> impl Iterator<Item = Rule> {
        // A router would have lowered the TTL (RFC 5082).
        let full_ttl = [
            Rule::default().ipv4().field(Network(8), [255]..=[255]),
            Rule::default().ipv6().field(Network(7), [255]..=[255]),
        ];
        let sources = self.subnets.iter().chain([&LINK_LOCAL]);
        (full_ttl.into_iter())
            .chain(sources.map(|subnet| address_in(subnet, [12, 8])))
            .chain(
                LINK_DESTINATIONS
                    .iter()
                    .map(|group| address_in(group, [16, 24])),
            )
    }
}

/// Tests the address at one of two offsets: in the IPv4 header, or in the IPv6 header.
fn address_in(subnet: &IpNet, [in_ipv4, in_ipv6]: [u8; 2]) -> Rule {
    let rule = Rule::default();
    match subnet {
        IpNet::V4(v4) => rule.ipv4().field(
            Network(in_ipv4),
            v4.network().octets()..=v4.broadcast().octets(),
        ),
        IpNet::V6(v6) => rule.ipv6().field(
            Network(in_ipv6),
            v6.network().octets()..=v6.broadcast().octets(),
        ),
    }
}

/// A segment for a connection that the host opened before the kernel began to track connections,
/// which may be when this filter was first installed. Without SYN it cannot open a connection.
fn untracked_reply() -> Rule {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    matching(&Ports(TCP, EPHEMERAL_PORTS)).bits(Transport(13), SYN | ACK, ACK)
}

fn accept(service: &HostService) -> Rule {
    matching(service).accept()
}

fn matching(service: &HostService) -> Rule {
    let rule = Rule::default();
    match service {
        Any => rule,
        Protocol(protocol) => rule.protocol(*protocol),
        Ports(protocol, ports) => rule.protocol(*protocol).field(
            Transport(2),
            ports.start().to_be_bytes()..=ports.end().to_be_bytes(),
        ),
        Types(protocol, types) => rule
            .protocol(*protocol)
            .field(Transport(0), [*types.start()]..=[*types.end()]),
    }
}
