//! Replies are taken apart with `pnet`, and every length and checksum in them is checked.

use pcap_tests::frames::Segment;
use picket_engine::settings::DenyAction;
use pnet::packet::Packet as _;
use pnet::packet::ethernet::{EtherTypes, EthernetPacket};
use pnet::packet::ipv4::{self, Ipv4Packet};
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::TcpPacket;
use pnet::packet::udp::UdpPacket;
use pnet::packet::vlan::VlanPacket;

use crate::prelude::*;

fn rejecting() -> Plan {
    Plan::default().settings(|settings| settings.enforcement.deny = DenyAction::Reject)
}

pub fn read_ip(bytes: &[u8]) -> Ip {
    if bytes[0] >> 4 == 6 {
        let ip = Ipv6Packet::new(bytes).unwrap();
        assert_eq!(usize::from(ip.get_payload_length()) + 40, bytes.len());
        let (from, to) = (ip.get_source().into(), ip.get_destination().into());
        return Ip::new(from, to, ip.get_next_header().0, ip.payload().into());
    }
    let ip = Ipv4Packet::new(bytes).unwrap();
    assert_eq!(usize::from(ip.get_total_length()), bytes.len());
    assert_eq!(ip.get_checksum(), ipv4::checksum(&ip));
    let (from, to) = (ip.get_source().into(), ip.get_destination().into());
    Ip::new(
        from,
        to,
        ip.get_next_level_protocol().0,
        ip.payload().into(),
    )
}

/// The packet and VLAN tags in a reply frame.
fn read_frame(bytes: &[u8]) -> (Ip, Vec<u16>) {
    let frame = EthernetPacket::new(bytes).unwrap();
    assert_eq!((frame.get_destination().5, frame.get_source().5), (1, 2));
    let (mut kind, mut rest, mut tags) = (frame.get_ethertype(), &bytes[14..], Vec::new());
    while [EtherTypes::Vlan, EtherTypes::PBridge].contains(&kind) {
        let tag = VlanPacket::new(rest).unwrap();
        tags.push(tag.get_vlan_identifier());
        (kind, rest) = (tag.get_ethertype(), &rest[4..]);
    }
    let packet = read_ip(rest);
    assert_eq!(kind, packet.ether_type());
    (packet, tags)
}

pub fn assert_checksum(packet: &Ip, word: usize) {
    assert_eq!(
        packet.payload[2 * word..][..2],
        packet.checksum(word).to_be_bytes()
    );
}

/// The reject for a packet from east, without its encapsulation.
fn reject_for(rig: &mut Rig, packet: impl Into<Ip>) -> Option<Ip> {
    let id = rig.inject(packet);
    assert!(!rig.emitted(id).result.verdict.forwards());
    let (outer, tags) = read_frame(rig.emitted(id).reject.as_ref()?);
    let (port, header_len) = match (rig.variant.encap, &tags[..]) {
        (Encap::Plain, []) | (Encap::Vlan, [100]) | (Encap::QinQ, [200, 100]) => {
            return Some(outer);
        }
        (Encap::Vxlan, []) => (4789, 8),
        (Encap::Geneve, []) => (6081, 16),
        (Encap::IpInIp, []) => (0, 0),
        other => panic!("{other:?}"),
    };
    assert_eq!([outer.source, outer.destination], rig.nodes(WEST));
    if rig.variant.encap == Encap::IpInIp {
        return Some(read_ip(&outer.payload));
    }
    let udp = UdpPacket::new(&outer.payload).unwrap();
    assert_eq!(usize::from(udp.get_length()), outer.payload.len());
    assert_eq!(udp.get_destination(), port);
    assert_checksum(&outer, 3);
    Some(read_frame(&udp.payload()[header_len..]).0)
}

#[track_caller]
fn assert_reset(rig: &mut Rig, segment: Segment) {
    let (answer, expected) = (reject_for(rig, segment).unwrap(), segment.reset_reply());
    assert_checksum(&answer, 8);
    let tcp = TcpPacket::new(&answer.payload).unwrap();
    assert_eq!(expected.from, (answer.source, tcp.get_source()).into());
    assert_eq!(
        expected.to,
        (answer.destination, tcp.get_destination()).into()
    );
    let numbers = (
        tcp.get_flags(),
        tcp.get_sequence(),
        tcp.get_acknowledgement(),
    );
    assert_eq!(numbers, (expected.flags, expected.seq, expected.ack));
}

#[test]
fn denied_segment_gets_the_reset_that_a_closed_port_would_send() {
    rejecting().run(|rig| {
        let c = Connection::new(rig.at(WEB, 1), rig.at(DB, 22));
        for segment in [
            c.peek(Client, SYN),
            c.peek(Client, SYN).len(99),
            c.ack(Client),
        ] {
            assert_reset(rig, segment);
        }
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 3);
    });
}

#[test]
fn revoked_connection_is_reset() {
    rejecting().run(|rig| {
        let mut c = rig.established();
        rig.edit("tcp/443", "tcp/444");
        assert_reset(rig, c.data(Client, 10));
        assert!(reject_for(rig, c.peek(Client, RST)).is_none());
    });
}

#[test]
fn other_protocols_get_a_short_prohibited_error() {
    rejecting().run(|rig| {
        let (from, to) = (rig.at(BATCH, 1), rig.at(DB, 22));
        for packet in [
            Ip::udp(from, to, 1),
            Ip::udp(from, to, 1400),
            Ip::ping(from.ip(), to.ip(), 1, 56),
            Ip::sctp(from, to, 0, &[Chunk::Init(1)]),
        ] {
            let answer = reject_for(rig, &packet).unwrap();
            assert_eq!([answer.source, answer.destination], [to.ip(), from.ip()]);
            assert_checksum(&answer, 1);
            let prohibited = if rig.variant.is_v6 { [1, 1] } else { [3, 13] };
            assert_eq!(answer.payload[..2], prohibited);
            let sent = packet.bytes();
            assert_eq!(answer.payload[8..], sent[..sent.len().min(128)]);
        }
    });
}

#[test]
fn rule_may_reject_where_others_drop() {
    Plan::default()
        .with("[[rule]]\naction = 'reject'\nports = 'tcp/22'")
        .run(|rig| {
            let [ssh, web] =
                [22, 80].map(|port| Connection::new(rig.at(WEB, 1), rig.at(DB, port)).syn());
            assert_reset(rig, ssh);
            assert!(reject_for(rig, web).is_none());
        });
}

#[test]
fn errors_replies_and_forgeries_get_no_answer() {
    rejecting().run(|rig| {
        let [_, reply] = rig.datagrams(10);
        assert!(reject_for(rig, reply.error(rig.ip(WEB), IcmpError::TooBig)).is_none());
        assert!(reject_for(rig, Ip::ping(rig.ip(DB), rig.ip(WEB), 1, 8).pong()).is_none());
        assert_eq!(rig.send_from(EAST, reply), Drop(DropReason::Spoofed));
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 0);
    });
}

#[test]
fn tunnel_to_a_group_gets_no_answer() {
    rejecting().encaps(&[Encap::Plain]).run(|rig| {
        let group = if rig.variant.is_v6 {
            "ff05::1"
        } else {
            "239.1.1.1"
        };
        let nodes = [rig.ip(EAST_NODE), group.parse().unwrap()];
        let denied = Ip::udp(rig.at(WEB, 1), rig.at(DB, 22), 10);
        assert!(reject_for(rig, Encap::Vxlan.tunnel(&denied, nodes)).is_none());
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 0);
    });
}

#[test]
fn fragmented_datagram_gets_one_answer() {
    rejecting().run(|rig| {
        let pieces = Ip::udp(rig.at(WEB, 1), rig.at(DB, 22), 3000).fragments(1, 1200);
        rig.verdicts(&pieces[1..]);
        assert_checksum(&reject_for(rig, &pieces[0]).unwrap(), 1);
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 1);
    });
}

#[test]
fn rejects_are_rate_limited() {
    let plan = rejecting().settings(|settings| settings.enforcement.rejects_per_second.0 = 20);
    plan.encaps(&[Encap::Plain]).run(|rig| {
        for round in 1..=2 {
            for port in 1..=100 {
                rig.drops(
                    Ip::udp(rig.at(WEB, port), rig.at(DB, 22), 1),
                    DropReason::Policy,
                );
            }
            assert_eq!(rig.count(|counters| &counters.rejects_sent), round * 20);
            assert_eq!(
                rig.count(|counters| &counters.rejects_suppressed),
                round * 80
            );
            rig.wait(HOUR);
        }
    });
}
