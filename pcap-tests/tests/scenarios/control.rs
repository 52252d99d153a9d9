use std::net::IpAddr;

use pcap_tests::frames::{arp, ethernet};
use picket_engine::settings::{Preset, Unattributed};

use crate::prelude::*;

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn to_bridges(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = ethernet(ether_type, payload);
    frame[..6].copy_from_slice(&[0x01, 0x80, 0xc2, 0, 0, 2]);
    frame
}

fn icmp(from: &str, to: &str, kind: u8, hop_limit: u8) -> Ip {
    Ip::icmp(ip(from), ip(to), [kind, 0], &[0; 20]).hop_limit(hop_limit)
}

fn raw(from: &str, to: &str, protocol: u8, hop_limit: u8) -> Ip {
    Ip::new(ip(from), ip(to), protocol, vec![0; 24]).hop_limit(hop_limit)
}

fn bgp(from: &str, to: &str) -> Connection {
    Connection::new((ip(from), 40_000).into(), (ip(to), 179).into())
}

fn bfd(from: &str, to: &str) -> Ip {
    Ip::udp((ip(from), 49_152).into(), (ip(to), 3784).into(), 24)
}

/// A frame from the east.
fn example(preset: Preset) -> Vec<u8> {
    let packet = match preset {
        Preset::Arp => return arp([10, 1, 0, 5].into(), [10, 2, 0, 20].into()),
        Preset::Lacp => return to_bridges(0x8809, &[1; 110]),
        Preset::Lldp => return to_bridges(0x88cc, &[2; 46]),
        Preset::Stp => return to_bridges(38, &[0x42, 0x42, 3, 0, 0, 0, 0]),
        Preset::Nd => icmp("fd00:1::5", "ff02::1:ff00:20", 135, 255),
        Preset::Mld => icmp("fe80::1", "ff02::16", 143, 1).extension(0, &[5, 2, 0, 0, 1, 0]),
        Preset::Igmp => raw("10.1.1.1", "224.0.0.22", 2, 1),
        Preset::Vrrp => raw("10.1.1.1", "224.0.0.18", 112, 255),
        Preset::Ospf => raw("10.1.1.254", "224.0.0.5", 89, 1),
        Preset::Bgp => bgp("10.1.1.254", "10.2.1.254").syn().into(),
        Preset::Bfd => bfd("10.1.1.254", "10.2.1.254"),
    };
    packet.frame()
}

fn with_routers(ranges: &[&str]) -> Plan {
    let routers = ranges.iter().map(|range| range.parse().unwrap()).collect();
    (Plan::plain().v4()).settings(|settings| settings.control.routers = routers)
}

fn routed() -> Plan {
    with_routers(&["10.1.1.254/32", "10.2.1.254/32"])
}

#[test]
fn each_preset_passes_without_a_flow_and_has_its_own_switch() {
    for &off in Preset::ALL {
        (routed().settings(|settings| settings.control.presets.retain(|on| *on != off))).run(
            |rig| {
                for &preset in Preset::ALL {
                    let verdict = rig.send_frame(EAST, example(preset));
                    assert_eq!(verdict == CONTROL, preset != off, "{preset}: {verdict:?}");
                    assert_eq!(verdict.forwards(), preset != off);
                }
                assert_eq!(rig.flows(), 0);
            },
        );
    }
}

#[test]
fn routing_protocols_need_declared_routers() {
    Plan::plain().v4().run(|rig| {
        for preset in [Preset::Bgp, Preset::Bfd, Preset::Ospf] {
            let verdict = rig.send_frame(EAST, example(preset));
            assert_eq!(verdict, Drop(DropReason::NotRouter), "{preset}");
        }
        // Listing a pod would not help.
        rig.drops(bgp("10.1.0.6", "10.2.1.254").syn(), DropReason::Policy);
    });
}

#[test]
fn neighbour_discovery_passes_in_every_encapsulation_if_it_stayed_on_the_link() {
    Plan::default().v6().run(|rig| {
        for (from, to, kind) in [
            ("::", "ff02::1:ff00:5", 135),
            ("fd00:1::6", "fd00:2::20", 136),
            ("fe80::1", "ff02::2", 133),
            ("fe80::1", "ff02::1", 134),
        ] {
            assert_eq!(rig.send_from(EAST, icmp(from, to, kind, 255)), CONTROL);
            assert!(!rig.send_from(EAST, icmp(from, to, kind, 254)).forwards());
        }
        let forged = icmp("fd00:2::20", "ff02::1", 136, 255);
        assert_eq!(rig.send_from(EAST, forged), Drop(DropReason::Spoofed));
    });
}

#[test]
fn no_preset_gives_a_pod_a_way_past_policy() {
    with_routers(&["0.0.0.0/0"]).run(|rig| {
        for (from, to) in [
            ("10.1.0.6", "10.2.1.254"),
            ("10.1.0.99", "10.2.1.254"),
            ("10.1.1.254", "10.2.0.20"),
        ] {
            let attempts = [raw(from, to, 89, 1), raw(from, to, 112, 255), bfd(from, to)];
            for packet in attempts.into_iter().chain([bgp(from, to).syn().into()]) {
                assert!(!rig.send(&packet).forwards(), "{packet:?}");
            }
        }
        rig.drops(
            raw("10.1.0.6", "224.0.0.18", 112, 255),
            DropReason::Multicast,
        );
        rig.drops(raw("10.1.0.6", "224.0.0.22", 2, 1), DropReason::Multicast);
    });
}

#[test]
fn only_vrrp_at_ttl_255_passes_behind_an_authentication_header() {
    routed().run(|rig| {
        for (from, to, protocol, ttl, passes) in [
            ("10.1.1.1", "224.0.0.18", 112, 255, true),
            ("10.1.1.254", "10.2.1.254", 112, 255, true),
            ("10.1.1.1", "224.0.0.18", 112, 254, false),
            ("10.1.1.254", "10.2.1.254", 112, 254, false),
            ("10.1.1.1", "224.0.0.18", 17, 255, false),
            ("10.1.1.1", "10.2.1.1", 112, 255, false),
            ("10.1.0.5", "224.0.0.18", 112, 255, false),
        ] {
            let packet = raw(from, to, protocol, ttl).extension(51, &[0; 22]);
            let verdict = rig.send(&packet);
            assert_eq!(
                (verdict == CONTROL, verdict.forwards()),
                (passes, passes),
                "{packet:?}"
            );
        }
    });
}

#[test]
fn bgp_opens_no_other_port_of_a_router() {
    routed().run(|rig| {
        let mut session = bgp("10.1.1.254", "10.2.1.254");
        assert_eq!(rig.verdicts(session.handshake()), [Some(CONTROL); 3]);
        let error = Ip::from(session.ack(Client)).error(rig.ip(OUTSIDER), IcmpError::TooBig);
        assert_eq!(rig.send(error), RELATED);
        rig.drops(session.peek(Server, SYN), DropReason::Policy);
    });
}

#[test]
fn link_protocols_cannot_be_addressed_to_a_host_or_carry_bulk() {
    Plan::plain().v4().run(|rig| {
        for ether_type in [0x8809, 0x88cc, 0x8847, 38] {
            let frame = ethernet(ether_type, &[0x42, 0x42, 3, 0, 0, 0]);
            assert_eq!(rig.send_frame(EAST, frame), Drop(DropReason::NotIp));
        }
        let bulky = [example(Preset::Arp), vec![0; 1000]].concat();
        assert_eq!(rig.send_frame(EAST, bulky), Drop(DropReason::Malformed));
    });
}

#[test]
fn multicast_and_link_local_traffic_meets_policy_only_on_request() {
    let packets = || {
        [
            (raw("10.1.0.5", "224.0.0.251", 47, 1), DropReason::Multicast),
            (
                raw("10.1.0.5", "255.255.255.255", 47, 1),
                DropReason::Multicast,
            ),
            (raw("fe80::1", "fe80::2", 47, 1), DropReason::LinkLocal),
        ]
    };
    let plan = Plan::plain().v4().with(ALLOW_ALL);
    plan.run(|rig| {
        for (packet, reason) in packets() {
            rig.drops(packet, reason);
        }
    });
    let plan = plan.settings(|settings| {
        settings.control.multicast = Unattributed::Policy;
        settings.control.link_local = Unattributed::Policy;
    });
    plan.run(|rig| rig.all_pass(packets().map(|(packet, _)| packet)));
}
