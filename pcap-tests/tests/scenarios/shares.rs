//! What one side, cluster or source does to a shared table or queue leaves the others room.

use std::ops::Range;

use pcap_tests::frames::Segment;
use picket_engine::settings::DenyAction;
use picket_policy::Side;

use crate::prelude::*;

const NORTH: &str = "[[cluster]]\nname = 'north'\nnetworks = ['10.3.1.0/24', 'fd00:3:1::/48']";

/// One worker with room for 100 flows, under a policy that allows everything.
fn small() -> Plan {
    let mut plan = Plan::plain().with(ALLOW_ALL);
    (plan.workers, plan.settings.flows.max.0) = (vec![1], 100);
    plan
}

/// Sends a segment between `sides`, which are the client's and the server's.
fn send(rig: &mut Rig, [near, far]: [Side; 2], c: &Connection, segment: Segment) -> Verdict {
    let sides = if segment.from == c.ends[0] {
        [near, far]
    } else {
        [far, near]
    };
    let frame = Ip::from(segment).frame();
    let len = frame.len();
    let id = rig.inject_frames([(sides, frame, len)])[0];
    rig.emitted(id).result.verdict
}

/// Tries to establish each connection, and returns those that found room.
fn fill(rig: &mut Rig, sides: [Side; 2], wanted: Vec<Connection>) -> Vec<Connection> {
    let open = |mut c: Connection| {
        let verdicts = c.handshake().map(|segment| send(rig, sides, &c, segment));
        let refusals = [DropReason::Quota, DropReason::TableFull].map(Drop);
        assert!(
            verdicts == [NEW, TRACKED, TRACKED] || refusals.contains(&verdicts[0]),
            "{verdicts:?}"
        );
        (verdicts[0] == NEW).then_some(c)
    };
    wanted.into_iter().filter_map(open).collect()
}

fn from_one(rig: &Rig, client: Host, server: Host, ports: Range<u16>) -> Vec<Connection> {
    let connection = |port| Connection::new(rig.at(client, port), rig.at(server, 443));
    ports.map(connection).collect()
}

/// One connection from each of 200 hosts in `10.net.1.0/24`.
fn from_many(rig: &Rig, net: u8, server: Host) -> Vec<Connection> {
    let connection = |host| Connection::new(rig.at(Host(net, 1, host), 1), rig.at(server, 443));
    (2..202).map(connection).collect()
}

#[test]
fn addresses_in_no_cluster_count_against_their_side() {
    small().run(|rig| {
        assert_eq!(fill(rig, [EAST, WEST], from_many(rig, 1, DB)).len(), 80);
        assert_eq!(fill(rig, [EAST, WEST], from_many(rig, 99, DB)).len(), 0);
        assert_eq!(fill(rig, [WEST, EAST], from_many(rig, 2, WEB)).len(), 20);
    });
}

#[test]
fn two_sides_together_cannot_take_the_reserve_of_a_third() {
    let mut plan = small().with(NORTH);
    plan.sides.push(vec!["north"]);
    plan.run(|rig| {
        assert_eq!(fill(rig, [EAST, WEST], from_many(rig, 1, DB)).len(), 80);
        assert_eq!(fill(rig, [WEST, EAST], from_many(rig, 2, WEB)).len(), 10);
        assert_eq!(fill(rig, [Side(2), EAST], from_many(rig, 3, WEB)).len(), 10);
    });
}

#[test]
fn side_at_its_ceiling_cannot_evict_another_sides_handshakes() {
    small().run(|rig| {
        let mut waiting = from_many(rig, 2, WEB)[..20].to_vec();
        waiting.iter_mut().for_each(|c| rig.passes(c.syn()));
        for mut c in from_one(rig, BATCH, DB, 1..500) {
            rig.passes(c.syn());
        }
        for mut c in waiting {
            assert_eq!(
                rig.verdicts([c.syn_ack(), c.ack(Client)]),
                [Some(TRACKED); 2]
            );
        }
    });
}

#[test]
fn cluster_and_outside_addresses_leave_room_for_a_cluster_on_the_same_side() {
    let mut plan = small().with(NORTH);
    plan.sides[0].push("north");
    plan.run(|rig| {
        let opened = [1, 99, 3].map(|net| fill(rig, [EAST, WEST], from_many(rig, net, DB)).len());
        assert_eq!(opened, [64, 12, 3]);
    });
}

#[test]
fn one_source_leaves_room_for_its_neighbours_whichever_address_it_uses() {
    small().run(|rig| {
        assert_eq!(
            fill(rig, [EAST, WEST], from_one(rig, BATCH, DB, 1..200)).len(),
            64
        );
        rig.variant.is_v6 ^= true;
        assert_eq!(
            fill(rig, [EAST, WEST], from_one(rig, BATCH, DB, 1..200)).len(),
            0
        );
        assert_eq!(
            fill(rig, [EAST, WEST], from_one(rig, WEB, DB, 1..200)).len(),
            12
        );
    });
}

#[test]
fn source_gains_nothing_by_completing_its_handshakes_together() {
    small().run(|rig| {
        let mut all = from_one(rig, BATCH, DB, 1..81);
        all.iter_mut()
            .for_each(|c| rig.all_pass([c.syn(), c.syn_ack()]));
        let verdicts = rig.verdicts(all.iter().map(|c| c.ack(Client)));
        assert_eq!(verdicts[..64], [Some(TRACKED); 64]);
        assert_eq!(verdicts[64..], [Some(Drop(DropReason::Quota)); 16]);
        assert_eq!(
            fill(rig, [EAST, WEST], from_one(rig, WEB, DB, 1..200)).len(),
            12
        );
    });
}

type Cut = fn(&mut Rig);

/// The three ways in which `batch`'s flows can be cut.
const CUTS: [(DropReason, Cut); 3] = [
    (DropReason::Killed, Rig::kill_flows),
    (DropReason::OwnerChanged, |rig| {
        rig.edit("name = \"batch\"", "name = \"heir\"")
    }),
    (DropReason::Revoked, |rig| {
        rig.edit(
            ALLOW_ALL,
            &format!("[[rule]]\naction = 'deny'\nfrom = {{ name = 'batch' }}\n{ALLOW_ALL}"),
        );
    }),
];

#[test]
fn cut_flows_give_their_room_back_and_still_cannot_be_reopened() {
    for (reason, cut) in CUTS {
        small().run(|rig| {
            let (client, server) = (rig.at(BATCH, 1), rig.at(DB, 53));
            let (request, reply) = (Ip::udp(client, server, 10), Ip::udp(server, client, 10));
            rig.all_pass([&request, &reply]);
            let old = fill(rig, [EAST, WEST], from_one(rig, BATCH, DB, 1..200));
            cut(rig);
            rig.wait(6);

            assert_eq!(fill(rig, [EAST, WEST], from_many(rig, 1, DB)).len(), 80);
            assert_eq!(rig.count(|counters| &counters.flows_evicted), 64);
            // Policy would let the server open each of these, and west has room.
            rig.drops(&reply, reason);
            rig.wait(19 * MINUTE);
            for c in &old {
                rig.drops(c.ack(Server).len(10), reason);
                rig.drops(c.ack(Client).len(10), reason);
            }
            assert_eq!(rig.send(old[0].peek(Server, SYN)), NEW);
            assert_eq!(rig.send(reply), NEW);
            rig.wait(2 * MINUTE);
            assert_eq!(rig.send(old[1].ack(Server)), NEW);
        });
    }
}

#[test]
fn side_that_uses_up_its_tombstones_harms_only_itself() {
    small().run(|rig| {
        let mut cut = Vec::new();
        for round in 0..10_u16 {
            // Each server port needs a tombstone of its own.
            let connection =
                |port: u16| Connection::new(rig.at(BATCH, 1), rig.at(DB, 100 * round + port));
            let wanted = (1..100).map(connection).collect();
            cut.extend(fill(rig, [EAST, WEST], wanted));
            rig.kill_flows();
        }
        assert!(
            (150..=196).contains(&cut.len()),
            "{} were opened",
            cut.len()
        );
        for c in &cut {
            rig.drops(c.ack(Server).len(10), DropReason::Killed);
        }
        assert!(fill(rig, [WEST, EAST], from_many(rig, 2, WEB)).len() >= 20);
    });
}

#[test]
fn server_cannot_exceed_its_share_by_reversing_flows() {
    small().run(|rig| {
        assert_eq!(fill(rig, [WEST, EAST], from_many(rig, 2, WEB)).len(), 80);
        let mut picked_up = Connection::new(rig.at(WEB, 1), rig.at(DB, 443));
        rig.all_pass(picked_up.exchange());
        rig.drops(picked_up.peek(Server, SYN), DropReason::Quota);
        rig.all_pass(picked_up.exchange());
    });
}

#[test]
fn flood_of_fragments_from_one_side_spares_the_datagrams_of_another() {
    Plan::plain().with(DB_MAY_OPEN).run(|rig| {
        let halves = Ip::udp(rig.at(DB, 1), rig.at(WEB, 2), 2000).fragments(1, 1200);
        let first = rig.inject(&halves[0]);
        let denied = Ip::udp(rig.at(BATCH, 1), rig.at(DB, 22), 100);
        rig.verdicts((0..5000).map(|id| denied.fragment(id, 0..16)));
        assert!(rig.packets(Drop(DropReason::FragmentLimit)) > 4000);
        assert_eq!(rig.send(&halves[1]), NEW);
        assert_eq!(rig.verdict(first), Some(NEW));
    });
}

#[test]
fn flood_from_one_side_leaves_room_in_the_handoff_rings() {
    let mut plan = Plan::plain().v4();
    plan.workers = vec![4];
    plan.run(|rig| {
        let c = rig.established();
        let burst = [vec![c.ack(Client); 12_000], vec![c.ack(Server); 400]].concat();
        let ids = rig.inject_together(burst);
        assert!(rig.packets(Drop(DropReason::HandoffFull)) > 0);
        assert!(
            ids[12_000..]
                .iter()
                .all(|id| rig.verdict(*id) == Some(TRACKED))
        );
    });
}

#[test]
fn each_side_has_its_own_limit_on_rejects() {
    let plan = Plan::plain().settings(|settings| {
        settings.enforcement.deny = DenyAction::Reject;
        settings.enforcement.rejects_per_second.0 = 20;
    });
    plan.run(|rig| {
        rig.verdicts(
            (1..500)
                .map(|port| Ip::udp(rig.at(BATCH, port), rig.at(DB, 22), 1))
                .collect::<Vec<_>>(),
        );
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 20);
        let id = rig.inject(Ip::udp(rig.at(DB, 1), rig.at(WEB, 22), 1));
        assert!(rig.emitted(id).reject.is_some());
    });
}
