//! Every reason can be brought about, and is in the manual.

use pcap_tests::frames::{ethernet, tagged};

use crate::prelude::*;

const MANUAL: &str = include_str!("../../../docs/tracking.md");

const EXTRAS: &str = "[[cluster]]
    name = 'north'
    [[endpoint]]
    cluster = 'north'
    namespace = 'shop'
    name = 'twin'
    addresses = '10.1.0.6'
    [[service]]
    cluster = 'west'
    namespace = 'bank'
    name = 'empty'
    addresses = '10.96.0.10'";

/// The daemon gives these, so only the live tests can reach them.
const LIVE: [Reason; 11] = [
    Reason::Standby,
    Reason::Tagged,
    Reason::OtherHost,
    Reason::LinkOnly,
    Reason::NoRoute,
    Reason::Blackhole,
    Reason::ForeignRoute,
    Reason::TtlExpired,
    Reason::TooBig,
    Reason::NoNeighbour,
    Reason::NeighbourQueue,
];

/// Sends traffic that ends in `reason`, beside the established connection `c`.
fn provoke(rig: &mut Rig, c: Connection, reason: Reason) {
    let udp = |from: &str, to: &str| Ip::udp(from.parse().unwrap(), to.parse().unwrap(), 100);
    let frame = |rig: &mut Rig, from, frame| _ = rig.offer_frame(from, frame);
    let [mut request, reply] = rig.datagrams(2000);
    let other = |port| Connection::new((c.ends[0].ip(), port).into(), c.ends[1]);
    let packets: Vec<Ip> = match reason {
        Reason::Policy => vec![reply],
        Reason::UnknownPod => vec![udp("10.1.0.99:1", "10.2.0.20:1")],
        Reason::Ambiguous => vec![udp("10.1.0.6:1", "10.2.0.20:1")],
        Reason::NoBackends => vec![udp("10.1.0.5:1", "10.96.0.10:1")],
        Reason::Spoofed => return frame(rig, WEST, request.frame()),
        Reason::WrongSide => vec![udp("10.2.0.20:1", "10.2.0.21:1")],
        Reason::TunnelSource => vec![udp("10.1.0.5:1", "10.2.1.1:4789")],
        Reason::Martian => vec![udp("127.0.0.1:1", "10.2.0.20:1")],
        Reason::Multicast => vec![udp("10.1.0.5:1", "224.0.0.251:1")],
        Reason::LinkLocal => vec![udp("[fe80::1]:1", "[fe80::2]:1")],
        Reason::NoFlow => vec![other(1).syn_ack().into()],
        Reason::Revoked | Reason::OwnerChanged | Reason::Killed => {
            match reason {
                Reason::Revoked => rig.edit("tcp/443", "tcp/444"),
                Reason::OwnerChanged => rig.edit("name = \"web\"", "name = \"heir\""),
                _ => rig.kill_flows(),
            }
            vec![c.ack(Server).into()]
        }
        Reason::OneWay => [SYN, ACK]
            .map(|flags| other(1).peek(Client, flags).into())
            .into(),
        Reason::TcpFlags => vec![c.peek(Client, SYN | FIN).into()],
        Reason::TcpState => vec![c.peek(Server, SYN).into()],
        Reason::TcpWindow => vec![c.ack(Server).seq_moved(FAR).into()],
        Reason::SctpTag => {
            let sctp = |chunk| Ip::sctp(c.ends[0], c.ends[1], 0, &[chunk]);
            vec![sctp(Chunk::Init(1)), sctp(Chunk::Sack)]
        }
        Reason::Quota => (1..99)
            .flat_map(|port| other(port).handshake().map(Ip::from))
            .collect(),
        Reason::TableFull => {
            rig.append(DB_MAY_OPEN);
            let both_ways = |port| [other(port), Connection::new(rig.at(DB, port), c.ends[0])];
            let connections = (1..99).flat_map(both_ways);
            connections
                .flat_map(|mut c| c.handshake().map(Ip::from))
                .collect()
        }
        Reason::HandoffFull => {
            rig.offer_together(vec![Ip::from(c.ack(Client)); 10_000]);
            vec![]
        }
        Reason::FragmentTimeout => vec![request.fragment(1, 0..8)],
        Reason::FragmentOverlap => vec![request.fragment(1, 0..16), request.fragment(1, 8..24)],
        Reason::FragmentDuplicate => vec![request.fragment(1, 0..16); 2],
        Reason::FragmentLimit => request.fragments(1, 8),
        Reason::FragmentHeader => Ip::from(c.ack(Client)).fragments(1, 8),
        Reason::Malformed => return frame(rig, EAST, vec![0; 5]),
        Reason::Truncated => {
            rig.offer_all([([EAST, WEST], vec![0; 5], 60)]);
            vec![]
        }
        Reason::TooDeep => return frame(rig, EAST, tagged(&request.frame(), &[1; 3])),
        Reason::SourceRouted => {
            request.options = vec![131, 3, 4, 0];
            vec![request]
        }
        Reason::NotIp => return frame(rig, EAST, ethernet(0x8847, &[0; 46])),
        live => panic!("{live} needs a scenario, or a place in LIVE"),
    };
    rig.verdicts(packets);
}

#[test]
fn every_reason_is_reached_and_counted() {
    let mut plan = Plan::plain().v4().with(EXTRAS);
    (plan.workers, plan.settings.flows.max.0) = (vec![4], 40);
    plan.sides[0].push("north");
    for &reason in Reason::ALL.iter().filter(|reason| !LIVE.contains(reason)) {
        plan.run(|rig| {
            let c = rig.established();
            provoke(rig, c, reason);
            rig.wait(10);
            assert!(rig.packets(Drop(reason)) > 0, "nothing got {reason}");
        });
    }
}

#[test]
fn manual_lists_exactly_the_reasons_that_exist() {
    let section = MANUAL
        .split("\n## ")
        .find(|one| one.starts_with("Drop reasons"));
    let rows = section
        .unwrap()
        .lines()
        .filter_map(|line| line.strip_prefix("| `"));
    let listed: Vec<_> = rows.filter_map(|row| row.split('`').next()).collect();
    let reasons: Vec<_> = Reason::ALL.iter().map(|reason| reason.as_str()).collect();
    assert_eq!(listed, reasons);
}
