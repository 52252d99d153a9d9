//! UDP, and protocols without ports.

use crate::prelude::*;

#[test]
fn reply_needs_a_request_on_the_same_ports() {
    everywhere(|rig| {
        let [request, reply] = rig.datagrams(20);
        rig.drops(&reply, DropReason::Policy);
        assert_eq!(rig.send(request), NEW);
        assert_eq!(rig.send(reply), TRACKED);
        let ([web, db], other) = (rig.connection().ends, rig.at(CACHE, 443));
        rig.drops(Ip::udp(db, rig.at(WEB, 40_001), 20), DropReason::Policy);
        rig.drops(Ip::udp(other, web, 20), DropReason::Policy);
        rig.drops(rig.connection().ack(Server), DropReason::Policy);
    });
}

#[test]
fn timeout_grows_from_request_to_exchange_to_stream() {
    for (packets, timeout) in [(1, 30), (2, 2 * MINUTE), (3, 10 * MINUTE)] {
        for (idle, flows) in [(timeout - 1, 1), (timeout + 6, 0)] {
            Plan::plain().run(|rig| {
                for packet in rig.datagrams(20).iter().cycle().take(packets) {
                    rig.wait(2);
                    rig.passes(packet);
                }
                rig.wait(idle);
                assert_eq!(rig.flows(), flows);
            });
        }
    }
}

#[test]
fn timeout_is_a_setting_and_does_not_wait_for_the_sweep() {
    (Plan::default().settings(|settings| settings.timeouts.udp_unanswered.0 = 1)).run(|rig| {
        let [request, reply] = rig.datagrams(20);
        rig.passes(request);
        rig.wait(2);
        rig.drops(reply, DropReason::Policy);
    });
}

#[test]
fn two_first_datagrams_on_two_workers_make_one_flow() {
    everywhere(|rig| {
        let [request, reply] = rig.datagrams(20);
        for packet in [request, reply] {
            for id in rig.inject_together([&packet; 4]) {
                assert!(rig.emitted(id).result.verdict.forwards());
            }
        }
        assert_eq!(rig.count(|counters| &counters.flows_opened), 1);
    });
}

#[test]
fn other_protocols_are_tracked_by_address() {
    const GRE: u8 = 47;
    everywhere(|rig| {
        let [web, db] = [WEB, DB].map(|host| rig.ip(host));
        let packet = |from, to, protocol| Ip::new(from, to, protocol, vec![0; 8]);
        rig.drops(packet(db, web, GRE), DropReason::Policy);
        rig.all_pass([packet(web, db, GRE), packet(db, web, GRE)]);
        rig.drops(packet(web, db, 253), DropReason::Policy);
        rig.wait(11 * MINUTE);
        rig.drops(packet(db, web, GRE), DropReason::Policy);
    });
}

#[test]
fn wireguard_and_esp_are_counted_as_opaque() {
    Plan::plain().with(ALLOW_ALL).run(|rig| {
        let udp = |port, start: [u8; 4], len: usize| {
            let payload = [&start[..], &vec![0; len - 4]].concat();
            Ip::udp_with(rig.at(EAST_NODE, port), rig.at(WEST_NODE, port), &payload)
        };
        let opaque = [
            udp(51_820, [1, 0, 0, 0], 148),
            udp(51_871, [4, 0, 0, 0], 96),
            udp(4500, [0, 0, 1, 9], 96),
            Ip::new(rig.ip(EAST_NODE), rig.ip(WEST_NODE), 50, vec![1; 64]),
        ];
        let clear = [udp(53, [1, 0, 0, 0], 40), udp(4500, [0; 4], 96)];
        rig.all_pass(opaque.into_iter().chain(clear));
        assert_eq!(rig.count(|counters| &counters.opaque_packets), 4);
    });
}
