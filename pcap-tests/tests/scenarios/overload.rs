use std::ops::Range;

use crate::prelude::*;

/// Room for 40 flows, of which one cluster may open `percent`.
fn small(percent: usize) -> Plan {
    Plan::plain().with(ALLOW_ALL).settings(|settings| {
        (settings.flows.max.0, settings.flows.cluster_percent.0) = (40, percent);
    })
}

fn from(rig: &Rig, [client, server]: [Host; 2], ports: Range<u16>) -> Vec<Connection> {
    let connection = |port| Connection::new(rig.at(client, port), rig.at(server, 443));
    // Neighbouring ports differ in too few bits to be sure of reaching every worker.
    ports.map(|port| port * 127).map(connection).collect()
}

/// Establishes all of `wanted` that find room, and checks that the others get `reason`.
fn fill(rig: &mut Rig, wanted: Vec<Connection>, reason: DropReason) -> Vec<Connection> {
    let open = |mut c: Connection| {
        let [syn, syn_ack, ack] = c.handshake();
        let verdict = rig.send(syn);
        assert!([NEW, Drop(reason)].contains(&verdict), "{verdict:?}");
        (verdict == NEW)
            .then(|| rig.all_pass([syn_ack, ack]))
            .map(|()| c)
    };
    wanted.into_iter().filter_map(open).collect()
}

#[test]
fn full_table_refuses_new_flows_and_keeps_the_established() {
    small(100).run(|rig| {
        // Both clusters open flows in turn, so that neither reaches its quota.
        let [east, west] = [[WEB, DB], [DB, WEB]].map(|ends| from(rig, ends, 1..100));
        let wanted = east.into_iter().zip(west).flat_map(<[_; 2]>::from);
        let mut live = fill(rig, wanted.collect(), DropReason::TableFull);
        assert_eq!((live.len(), rig.flows()), (40, 40));
        for c in &mut live {
            assert_eq!(rig.verdicts(c.exchange()), [Some(TRACKED); 3]);
        }
        assert_eq!(rig.count(|counters| &counters.flows_evicted), 0);

        for c in &mut live {
            rig.all_pass(c.close());
        }
        rig.established();
    });
}

#[test]
fn cluster_cannot_take_more_than_its_quota() {
    small(50).run(|rig| {
        for (net, server) in [(1, DB), (2, WEB)] {
            let hosts = (2..200).map(|host| {
                from(
                    rig,
                    [Host(net, 1, host), server],
                    host.into()..u16::from(host) + 1,
                )[0]
            });
            assert_eq!(fill(rig, hosts.collect(), DropReason::Quota).len(), 20);
        }
    });
}

#[test]
fn syn_flood_evicts_only_its_own_kind_and_expires_early() {
    small(80).run(|rig| {
        let mut old = rig.established();
        let mut other_cluster = from(rig, [DB, WEB], 1..2)[0];
        rig.passes(other_cluster.syn());
        for (mut c, number) in from(rig, [BATCH, DB], 1..500).into_iter().zip(0..) {
            rig.passes(c.syn());
            if number % 2 == 0 {
                rig.passes(c.syn_ack());
            }
        }
        assert!(rig.count(|counters| &counters.flows_evicted) > 450);
        rig.all_pass(old.exchange());
        rig.all_pass([other_cluster.syn_ack(), other_cluster.ack(Client)]);
        rig.establish(from(rig, [WEB, DB], 1..2)[0]);
        rig.wait(2 * MINUTE);
        assert_eq!(rig.flows(), 3);
    });
}

#[test]
fn flood_of_acks_is_as_evictable_as_one_of_syns() {
    small(100).run(|rig| {
        for c in from(rig, [BATCH, DB], 1..200) {
            rig.all_pass([c.ack(Client); 2]);
        }
        rig.established();
    });
}
