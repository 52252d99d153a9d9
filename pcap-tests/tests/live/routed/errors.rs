//! The ICMP errors that the box sends for packets that it cannot route, and when it sends none.

use std::net::{IpAddr, UdpSocket};

use anyhow::Result;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, setsockopt, socket, sockopt,
};
use pcap_tests::live::{
    Border, EAST, FAMILIES, Testbed, WEST, allowing, at, gateway_of, rule, transfer,
};
use picket_lab::{WAIT_LIMIT, needs, wait_for};

use super::{addresses, listen};

const OPEN: u16 = 80;
const CLOSED: u16 = 81;

/// An ICMP error about a UDP datagram.
#[derive(Debug, PartialEq)]
struct Report {
    from: IpAddr,
    type_and_code: [u8; 2],
    mtu: u16,
    port: u16,
}

/// Sends probes from the eastern host, and collects every ICMP error that reaches it.
struct Prober<'b> {
    border: &'b Border,
    own: IpAddr,
    icmp: UdpSocket,
}

impl<'b> Prober<'b> {
    fn new(border: &'b Border, own: IpAddr) -> Result<Self> {
        let (family, protocol) = match own {
            IpAddr::V4(_) => (AddressFamily::Inet, SockProtocol::Icmp),
            IpAddr::V6(_) => (AddressFamily::Inet6, SockProtocol::IcmpV6),
        };
        let open = || socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol);
        let icmp = UdpSocket::from(border.east.netns().run(open)?);
        icmp.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(Self { border, own, icmp })
    }

    fn send(&self, to: IpAddr, port: u16, hops: u8, length: usize) -> Result<()> {
        let socket = listen(self.border.east.netns(), at(self.own, 0))?;
        match to {
            IpAddr::V4(_) => socket.set_ttl(hops.into())?,
            IpAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6Ttl, &hops.into())?,
        }
        socket.send_to(&vec![0; length], at(to, port))?;
        Ok(())
    }

    fn next_report(&self) -> Result<Report> {
        let mut bytes = [0; 1500];
        loop {
            let (_, from) = self.icmp.recv_from(&mut bytes)?;
            // Only IPv4 gives the error's own IP header.
            let (icmp, quoted_header) = if from.is_ipv4() {
                (&bytes[20..], 20)
            } else {
                (&bytes[..], 40)
            };
            let number = |at: usize| u16::from_be_bytes([icmp[at], icmp[at + 1]]);
            if icmp[0] < 128 {
                let (type_and_code, port) = ([icmp[0], icmp[1]], number(8 + quoted_header + 2));
                return Ok(Report {
                    from: from.ip(),
                    type_and_code,
                    mtu: number(6),
                    port,
                });
            }
        }
    }

    /// Sends a denied probe and then an allowed one. The first report must be about the second.
    fn expect(
        &self,
        (to, hops, length): (IpAddr, u8, usize),
        reason: &str,
        kinds: [[u8; 2]; 2],
        mtu: u16,
    ) -> Result<()> {
        self.border
            .dropping("policy", || self.send(to, CLOSED, hops, length))?;
        self.border
            .dropping(reason, || self.send(to, OPEN, hops, length))?;
        let type_and_code = kinds[usize::from(to.is_ipv6())];
        let expected = Report {
            from: gateway_of(self.own),
            type_and_code,
            mtu,
            port: OPEN,
        };
        assert_eq!(self.next_report()?, expected, "{reason}");
        Ok(())
    }
}

#[test]
fn a_traceroute_shows_the_box_and_then_the_host() -> Result<()> {
    needs!(root);
    let border = Testbed::routed(&allowing(&["udp/80"]))?.start()?;
    for (east, west) in FAMILIES {
        let prober = Prober::new(&border, east)?;
        prober.expect((west, 1, 10), "ttl_expired", [[11, 0], [3, 0]], 0)?;
        prober.send(west, OPEN, 2, 10)?;
        assert_eq!(prober.next_report()?.from, west);
    }
    Ok(())
}

#[test]
fn errors_are_limited_in_rate() -> Result<()> {
    needs!(root);
    let testbed = Testbed::routed(&allowing(&["udp/80"]))?;
    let border = testbed.start()?;
    let socket = listen(border.east.netns(), at(EAST, 0))?;
    socket.set_ttl(1)?;
    // Without a limit, the host would get an error for each packet that expires.
    wait_for("errors to be held back", || {
        (0..2000).for_each(|_| drop(socket.send_to(b"x", at(WEST, OPEN))));
        border.drops("ttl_expired").unwrap() > border.wire.east.received().unwrap() + 5000
    })
}

#[test]
fn a_smaller_outgoing_mtu_is_reported_and_connections_adapt() -> Result<()> {
    needs!(root, "ip");
    let testbed = Testbed::routed(&allowing(&["tcp/80", "udp/80"]))?;
    testbed.wire.west.set_mtu(1300)?;
    testbed.wire.west_port.set_mtu(1300)?;
    let border = testbed.start()?;
    for (east, west) in FAMILIES {
        // As if the narrow link lay further on, the server asks for full segments.
        let (gateway, family) = (gateway_of(west), if west.is_ipv4() { "-4" } else { "-6" });
        border.west.netns().exec(&format!(
            "ip {family} route replace default via {gateway} dev eth0 onlink advmss 1440"
        ))?;
        let _server = border.west.serve(at(west, 80))?;
        Prober::new(&border, east)?.expect((west, 64, 1400), "too_big", [[3, 4], [2, 0]], 1300)?;
        border
            .east
            .netns()
            .exec(&format!("ip {family} route flush cache"))?;
        border.dropping("too_big", || {
            transfer(&border.east.connect(east, at(west, 80))?, 1_000_000)
        })?;
    }
    Ok(())
}

#[test]
fn ipv4_without_dont_fragment_is_fragmented() -> Result<()> {
    needs!(root);
    let testbed = Testbed::routed(&allowing(&["udp/80"]))?;
    testbed
        .east
        .netns()
        .sysctl("net/ipv4/ip_no_pmtu_disc", "1")?;
    testbed.wire.east.set_mtu(9000)?;
    testbed.wire.east_port.set_mtu(9000)?;
    let border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    for length in [1472, 1473, 8972, 30_000] {
        border.east.exchange_datagram(EAST, at(WEST, 80), length)?;
    }
    assert_eq!(border.count("picket_drops_total", &[])?, 0);
    Ok(())
}

#[test]
fn an_unreachable_destination_gets_the_right_icmp_error() -> Result<()> {
    needs!(root, "ip");
    let testbed =
        Testbed::routed(&(allowing(&["udp/80"]) + &rule("reject", "east", "west", &["udp/82"])))?;
    let [unrouted, unreachable, prohibited, absent] = [
        ["10.2.5.5", "fd00:2:5::5"],
        ["10.2.6.6", "fd00:2:6::6"],
        ["10.2.7.7", "fd00:2:7::7"],
        ["10.2.0.77", "fd00:2::77"],
    ]
    .map(addresses);
    for family in 0..2 {
        testbed
            .wire
            .border
            .exec(&format!("ip route add unreachable {}", unreachable[family]))?;
        testbed
            .wire
            .border
            .exec(&format!("ip route add prohibit {}", prohibited[family]))?;
    }
    let border = testbed.start()?;
    for (family, (east, west)) in FAMILIES.into_iter().enumerate() {
        let prober = Prober::new(&border, east)?;
        for (to, reason, kinds) in [
            (unrouted, "no_route", [[3, 0], [1, 0]]),
            (unreachable, "no_route", [[3, 0], [1, 0]]),
            (prohibited, "no_route", [[3, 13], [1, 1]]),
            (absent, "no_neighbour", [[3, 1], [1, 3]]),
        ] {
            prober.expect((to[family], 64, 10), reason, kinds, 0)?;
        }
        prober.send(west, 82, 64, 10)?;
        assert_eq!(prober.next_report()?.port, 82, "a reject rule is answered");
    }
    let socket = listen(border.east.netns(), at(EAST, 0))?;
    border.dropping("neighbour_queue", || {
        Ok((0..100).try_for_each(|_| socket.send_to(b"x", at(absent[0], OPEN)).map(drop))?)
    })
}
