//! How the packet path identifies addresses.

use picket_policy::Side;

use crate::prelude::*;

fn datagram(from: &str, to: &str) -> Ip {
    Ip::udp(from.parse().unwrap(), to.parse().unwrap(), 10)
}

#[test]
fn source_from_behind_the_other_port_is_spoofed_even_on_a_live_flow() {
    everywhere(|rig| {
        let c = rig.connection();
        assert_eq!(
            rig.send_from(WEST, c.peek(Client, SYN)),
            Drop(DropReason::Spoofed)
        );
        let c = rig.established();
        for flags in [ACK, RST] {
            assert_eq!(
                rig.send_from(WEST, c.peek(Client, flags)),
                Drop(DropReason::Spoofed)
            );
            assert_eq!(
                rig.send_from(EAST, c.peek(Server, flags)),
                Drop(DropReason::Spoofed)
            );
        }
    });
}

#[test]
fn packet_for_its_own_side_opens_no_flow() {
    Plan::default().with(ALLOW_ALL).run(|rig| {
        rig.drops(
            Ip::udp(rig.at(WEB, 1), rig.at(BATCH, 2), 10),
            DropReason::WrongSide,
        );
    });
}

#[test]
fn unknown_address_in_a_pod_range_is_not_taken_for_an_outsider() {
    Plan::default().with(ALLOW_ALL).run(|rig| {
        rig.passes(Ip::udp(rig.at(OUTSIDER, 1), rig.at(DB, 2), 10));
        rig.drops(
            Ip::udp(rig.at(UNKNOWN_POD, 1), rig.at(DB, 2), 10),
            DropReason::UnknownPod,
        );
        rig.drops(
            Ip::udp(rig.at(DB, 1), rig.at(UNKNOWN_POD, 2), 10),
            DropReason::UnknownPod,
        );
    });
}

#[test]
fn addresses_that_no_host_has_are_dropped() {
    Plan::plain().v4().with(ALLOW_ALL).run(|rig| {
        for (from, to) in [
            ("127.0.0.1:1", "10.2.0.20:2"),
            ("0.0.0.0:1", "10.2.0.20:2"),
            ("224.0.0.1:1", "10.2.0.20:2"),
            ("10.1.0.5:1", "127.0.0.1:2"),
            ("[::ffff:10.1.0.5]:1", "[fd00:2::20]:2"),
            ("[fd00:1::5]:1", "[::]:2"),
        ] {
            rig.drops(datagram(from, to), DropReason::Martian);
        }
    });
}

/// A cluster that uses the east's addresses, and has a pod with `web`'s address and labels.
const TWIN: &str = "[[cluster]]
    name = 'north'
    pod_cidrs = '10.1.0.0/24'

    [[endpoint]]
    cluster = 'north'
    namespace = 'shop'
    name = 'twin'
    addresses = '10.1.0.5'
    labels = { app = 'web' }";

fn three_clusters(sides: &[&[&'static str]]) -> Plan {
    let mut plan = Plan::plain().v4().with(TWIN);
    plan.policy = (plan.policy).replace("from = { labels", "from = { cluster = 'east', labels");
    plan.sides = sides.iter().map(|side| side.to_vec()).collect();
    plan
}

#[test]
fn same_address_behind_two_ports_is_two_pods() {
    const NORTH: Side = Side(2);
    three_clusters(&[&["east"], &["west"], &["north"]]).run(|rig| {
        let [request, reply] = rig.datagrams(10).map(|packet| packet.frame());
        for (sides, frame, expected) in [
            ([EAST, WEST], &request, NEW),
            ([NORTH, WEST], &request, Drop(DropReason::Policy)),
            ([WEST, NORTH], &reply, Drop(DropReason::Policy)),
            ([WEST, EAST], &reply, TRACKED),
        ] {
            let id = rig.inject_frames([(sides, frame.clone(), frame.len())])[0];
            assert_eq!(rig.verdict(id), Some(expected), "{sides:?}");
        }
    });
}

#[test]
fn same_address_twice_behind_one_port_is_ambiguous() {
    three_clusters(&[&["east", "north"], &["west"]])
        .with(ALLOW_ALL)
        .run(|rig| {
            rig.drops(&rig.datagrams(10)[0], DropReason::Ambiguous);
            rig.passes(datagram("10.1.0.6:1", "10.2.0.20:443"));
        });
}

#[test]
fn overlapping_clusters_meet_through_remapped_addresses() {
    let remaps = "[[remap]]
        cluster = 'north'
        real = '10.1.0.0/24'
        seen_by = 'east'
        seen = '10.73.0.0/24'

        [[remap]]
        cluster = 'east'
        real = '10.1.0.0/24'
        seen_by = 'north'
        seen = '10.71.0.0/24'

        [[rule]]
        action = 'allow'
        from = { name = 'web' }
        to = { name = 'twin' }";
    let mut plan = three_clusters(&[&["east"], &["west", "north"]]).with(remaps);
    plan.encaps = Encap::ALL.into();
    plan.run(|rig| {
        // The gateways may translate the source before the box or after it.
        for source in ["10.1.0.5:1", "10.71.0.5:1"] {
            let reply = datagram("10.73.0.5:80", source);
            assert_eq!(rig.send_from(WEST, &reply), Drop(DropReason::Policy));
            assert_eq!(rig.send_from(EAST, datagram(source, "10.73.0.5:80")), NEW);
            assert_eq!(rig.send_from(WEST, reply), TRACKED);
        }
        for (from, to, reason) in [
            ("10.71.0.6:1", "10.73.0.5:80", DropReason::Policy),
            ("10.71.0.5:1", "10.73.0.9:80", DropReason::UnknownPod),
            ("10.73.0.5:1", "10.2.0.20:443", DropReason::Spoofed),
        ] {
            assert_eq!(rig.send_from(EAST, datagram(from, to)), Drop(reason));
        }
    });
}
