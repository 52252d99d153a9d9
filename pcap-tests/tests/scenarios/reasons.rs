//! Every drop reason can be triggered, and is documented.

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
const LIVE: [DropReason; 12] = [
    DropReason::Standby,
    DropReason::Tagged,
    DropReason::OtherHost,
    DropReason::LinkOnly,
    DropReason::InactiveLink,
    DropReason::NoRoute,
    DropReason::Blackhole,
    DropReason::ForeignRoute,
    DropReason::TtlExpired,
    DropReason::TooBig,
    DropReason::NoNeighbour,
    DropReason::NeighbourQueue,
];

/// Sends traffic that ends in `reason`, beside the established connection `c`.
fn trigger(rig: &mut Rig, c: Connection, reason: DropReason) {
    let udp = |from: &str, to: &str| Ip::udp(from.parse().unwrap(), to.parse().unwrap(), 100);
    let frame = |rig: &mut Rig, from, frame| _ = rig.inject_frame(from, frame);
    let [mut request, reply] = rig.datagrams(2000);
    let other = |port| Connection::new((c.ends[0].ip(), port).into(), c.ends[1]);
    let packets: Vec<Ip> = match reason {
        DropReason::Policy => vec![reply],
        DropReason::Blocked => {
            rig.block(&["east/shop"], &[]);
            vec![request]
        }
        DropReason::RuleLimit => {
            rig.set_border("default = 'deny'\n[[rule]]\naction = 'allow'\nlimit = { flows = 1 }");
            vec![request, other(1).syn().into()]
        }
        DropReason::UnknownPod => vec![udp("10.1.0.99:1", "10.2.0.20:1")],
        DropReason::StaleCluster => {
            rig.set_stale(&["west"]);
            vec![request]
        }
        DropReason::Ambiguous => vec![udp("10.1.0.6:1", "10.2.0.20:1")],
        DropReason::NoBackends => vec![udp("10.1.0.5:1", "10.96.0.10:1")],
        DropReason::ServiceLimit => {
            let backends: Vec<_> = (1..300).map(|port| format!("10.2.0.20:{port}")).collect();
            rig.append(&format!(
                "[[service]]\ncluster = 'west'\nname = 'wide'\naddresses = '10.96.0.11'
                ports = {{ port = 'udp/1', backends = {backends:?} }}"
            ));
            vec![udp("10.1.0.5:1", "10.96.0.11:1")]
        }
        DropReason::Spoofed => return frame(rig, WEST, request.frame()),
        DropReason::WrongSide => vec![udp("10.2.0.20:1", "10.2.0.21:1")],
        DropReason::TunnelSource => vec![udp("10.1.0.5:1", "10.2.1.1:4789")],
        DropReason::NotRouter => vec![udp("10.1.1.254:1", "10.2.1.254:3784")],
        DropReason::Martian => vec![udp("127.0.0.1:1", "10.2.0.20:1")],
        DropReason::Multicast => vec![udp("10.1.0.5:1", "224.0.0.251:1")],
        DropReason::LinkLocal => vec![udp("[fe80::1]:1", "[fe80::2]:1")],
        DropReason::NoFlow => vec![other(1).syn_ack().into()],
        DropReason::Revoked | DropReason::OwnerChanged | DropReason::Killed => {
            match reason {
                DropReason::Revoked => rig.edit("tcp/443", "tcp/444"),
                DropReason::OwnerChanged => rig.edit("name = \"web\"", "name = \"heir\""),
                _ => rig.kill_flows(),
            }
            vec![c.ack(Server).into()]
        }
        DropReason::OneWay => [SYN, ACK]
            .map(|flags| other(1).peek(Client, flags).into())
            .into(),
        DropReason::TcpFlags => vec![c.peek(Client, SYN | FIN).into()],
        DropReason::TcpState => vec![c.peek(Server, SYN).into()],
        DropReason::TcpWindow => vec![c.ack(Server).seq_moved(FAR).into()],
        DropReason::SctpTag => {
            let sctp = |chunk| Ip::sctp(c.ends[0], c.ends[1], 0, &[chunk]);
            vec![sctp(Chunk::Init(1)), sctp(Chunk::Sack)]
        }
        DropReason::RequestDenied
        | DropReason::EncryptedHttp
        | DropReason::UnknownProtocol
        | DropReason::AmbiguousRequest
        | DropReason::RetransmissionDiffers
        | DropReason::RequestLimit
        | DropReason::InspectionFull
        | DropReason::InspectionBuffers
        | DropReason::OutOfOrder
        | DropReason::Uninspected
        | DropReason::Reset => crate::requests::trigger(rig, reason),
        DropReason::Quota => (1..99)
            .flat_map(|port| other(port).handshake().map(Ip::from))
            .collect(),
        DropReason::TableFull => {
            rig.append(ALLOW_ALL);
            let from = |client, server| Connection::new(rig.at(client, 1), rig.at(server, 443));
            let both_ways = |n| [from(Host(1, 1, n), DB), from(Host(2, 1, n), WEB)];
            let connections = (2..99).flat_map(both_ways);
            connections
                .flat_map(|mut c| c.handshake().map(Ip::from))
                .collect()
        }
        DropReason::HandoffFull => {
            rig.inject_together(vec![Ip::from(c.ack(Client)); 10_000]);
            vec![]
        }
        DropReason::FragmentTimeout => vec![request.fragment(1, 0..8)],
        DropReason::FragmentOverlap => vec![request.fragment(1, 0..16), request.fragment(1, 8..24)],
        DropReason::FragmentDuplicate => vec![request.fragment(1, 0..16); 2],
        DropReason::FragmentLimit => request.fragments(1, 8),
        DropReason::FragmentHeader => Ip::from(c.ack(Client)).fragments(1, 8),
        DropReason::Malformed => return frame(rig, EAST, vec![0; 5]),
        DropReason::Truncated => {
            rig.inject_frames([([EAST, WEST], vec![0; 5], 60)]);
            vec![]
        }
        DropReason::TooDeep => return frame(rig, EAST, tagged(&request.frame(), &[1; 3])),
        DropReason::SourceRouted => {
            request.options = vec![131, 3, 4, 0];
            vec![request]
        }
        DropReason::NotIp => return frame(rig, EAST, ethernet(0x8847, &[0; 46])),
        live => panic!("{live} needs a scenario, or a place in LIVE"),
    };
    rig.verdicts(packets);
}

#[test]
fn every_reason_is_reached_and_counted() {
    let mut plan = Plan::plain().v4().with(EXTRAS);
    (plan.workers, plan.settings.flows.max.0) = (vec![4], 40);
    plan.settings.inspection.max_flows.0 = 16;
    plan.sides[0].push("north");
    for &reason in DropReason::ALL
        .iter()
        .filter(|reason| !LIVE.contains(reason))
    {
        plan.run(|rig| {
            let c = rig.established();
            trigger(rig, c, reason);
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
    let reasons: Vec<_> = DropReason::ALL
        .iter()
        .map(|reason| reason.as_str())
        .collect();
    assert_eq!(listed, reasons);
}
