//! What a block matches.

use picket_engine::settings::Mode;

use crate::prelude::*;

const BLOCKED: DropReason = DropReason::Blocked;
const BOOKS: Host = Host(96, 0, 10);

const SERVICE: &str = "[[service]]
    cluster = 'west'
    namespace = 'bank'
    name = 'books'
    addresses = '10.96.0.10'
    ports = { port = 'tcp/80', node_port = 30080, backends = 'all:443' }
    pools = { all = ['10.2.0.20', '10.2.0.21'] }";

fn open_plan() -> Plan {
    Plan::default().with(ALLOW_ALL)
}

fn service_plan() -> Plan {
    Plan::plain().v4().with(SERVICE).with(ALLOW_ALL)
}

fn connection(rig: &Rig, (client, from): (Host, u16), (server, to): (Host, u16)) -> Connection {
    Connection::new(rig.at(client, from), rig.at(server, to))
}

#[test]
fn a_block_cuts_and_refuses_both_ways_in_every_mode_and_tunnel() {
    for mode in [Mode::Enforce, Mode::Audit] {
        let plan = open_plan().settings(|it| it.enforcement.mode = mode);
        plan.run(|rig| {
            let mut out = rig.established();
            let mut back = rig.establish(connection(rig, (DB, 1), (WEB, 80)));
            let mut other = rig.establish(connection(rig, (BATCH, 1), (DB, 80)));
            rig.block(&["east/shop/web"], &[]);
            for who in [Server, Client] {
                rig.drops(out.data(who, 10), BLOCKED);
                rig.drops(back.data(who, 10), BLOCKED);
            }
            rig.drops(connection(rig, (WEB, 2), (DB, 443)).syn(), BLOCKED);
            rig.drops(connection(rig, (DB, 2), (WEB, 443)).syn(), BLOCKED);
            rig.all_pass(other.exchange());

            rig.block(&[], &[]);
            rig.drops(out.data(Server, 10), BLOCKED);
            rig.established();
        });
    }
}

#[test]
fn audit_mode_forwards_nothing_of_a_blocked_pod_that_it_would_drop_for_another_reason() {
    let plan = Plan::plain().settings(|it| it.enforcement.mode = Mode::Audit);
    plan.run(|rig| {
        rig.block(&["east/shop/web"], &[]);
        let (mut c, [datagram, _]) = (rig.connection(), rig.datagrams(100));
        rig.drops(c.syn_ack(), BLOCKED);
        rig.drops(c.peek(Client, SYN | FIN), BLOCKED);
        rig.drops(datagram.error(rig.ip(DB), IcmpError::TooBig), BLOCKED);
        let orphan = rig.inject(datagram.fragment(1, 8..16));
        rig.wait(MINUTE);
        assert_eq!(rig.verdict(orphan), Some(Drop(BLOCKED)));
    });
}

#[test]
fn a_name_follows_its_pod_and_an_address_stays() {
    for (end, follows) in [
        ("east/shop/web", true),
        ("east/shop/front", true),
        ("east/shop/Deployment/front", true),
        ("east/east-1", true),
        ("10.1.0.5", false),
        ("east/10.1.0.4/31", false),
    ] {
        open_plan().v4().encaps(&[Encap::Plain]).run(|rig| {
            let web = "name = \"web\"\nworkload = 'Deployment/front'\nnode = 'east-1'";
            rig.edit("name = \"web\"", web);
            rig.block(&[end], &[]);
            let verdict = |rig: &mut Rig, host, port| {
                rig.send(connection(rig, (host, port), (DB, 443)).syn())
            };
            assert_eq!(verdict(rig, WEB, 1), Drop(BLOCKED), "{end}");
            rig.edit("10.1.0.5", "10.1.0.7");
            rig.edit("10.1.0.6", "10.1.0.5");
            let moved = [Host(1, 0, 7), WEB].map(|host| verdict(rig, host, 2) == Drop(BLOCKED));
            assert_eq!(moved, [follows, !follows], "{end}");
        });
    }
}

#[test]
fn nested_ranges_each_keep_their_addresses_and_ports() {
    Plan::plain().v4().with(ALLOW_ALL).run(|rig| {
        rig.block(
            &[
                "10.99.0.0/24",
                "10.99.0.4/30",
                "10.99.0.5",
                "west/10.99.1.0/24",
            ],
            &[],
        );
        for (host, is_blocked) in [(1, true), (5, true), (6, true), (9, true), (255, true)]
            .map(|(last, is_blocked)| (Host(99, 0, last), is_blocked))
            .into_iter()
            .chain([(Host(99, 1, 0), false), (Host(98, 255, 255), false)])
        {
            let verdict = rig.send(connection(rig, (WEB, 1), (host, 80)).syn());
            assert_eq!(verdict == Drop(BLOCKED), is_blocked, "{host:?}");
        }
    });
}

#[test]
fn a_block_of_a_port_spares_the_others_and_cannot_be_picked_up_backwards() {
    open_plan().encaps(&[Encap::Plain]).run(|rig| {
        let mut https = rig.established();
        let mut ssh = rig.establish(connection(rig, (WEB, 1), (DB, 22)));
        rig.block(&["east/shop"], &["tcp/22"]);
        rig.wait(10);
        rig.drops(ssh.data(Server, 10), BLOCKED);
        rig.drops(connection(rig, (DB, 1), (BATCH, 22)).syn(), BLOCKED);
        rig.all_pass(https.exchange());
        rig.establish(connection(rig, (WEB, 22), (DB, 80)));

        rig.wait(48 * HOUR);
        assert_eq!(rig.flows(), 2, "the cut flow has expired");
        rig.drops(ssh.data(Server, 10), BLOCKED);
    });
}

#[test]
fn a_service_does_not_lead_around_a_block() {
    for (end, ports) in [
        ("west/bank/cache", &[][..]),
        ("10.2.0.21", &["tcp/443"]),
        ("west/bank", &[]),
        ("west/bank/books", &[]),
        ("east/shop/web", &["tcp/443"]),
    ] {
        service_plan().run(|rig| {
            let dialled = [(BOOKS, 80), (WEST_NODE, 30080), (CACHE, 443)];
            let open = dialled.map(|to| rig.establish(connection(rig, (WEB, 1), to)));
            rig.block(&[end], ports);
            for (mut open, to) in open.into_iter().zip(dialled) {
                rig.drops(open.data(Server, 10), BLOCKED);
                rig.drops(connection(rig, (WEB, 2), to).syn(), BLOCKED);
            }
            rig.establish(connection(rig, (WEB, 3), (WEST_NODE, 10250)));
        });
    }
}

#[test]
fn a_blocked_service_leaves_its_backends_other_traffic() {
    service_plan().run(|rig| {
        rig.block(&["west/bank/Service/books"], &[]);
        rig.establish(connection(rig, (WEB, 1), (DB, 5432)));
        rig.establish(connection(rig, (DB, 1), (WEB, 443)));
    });
}

#[test]
fn only_the_flows_that_a_blocked_backend_may_have_are_cut() {
    service_plan().run(|rig| {
        let (both, one) = ("['10.2.0.20', '10.2.0.21']", "['10.2.0.20' ]");
        let mut before = rig.establish(connection(rig, (WEB, 1), (BOOKS, 80)));
        rig.edit(both, one);
        let mut after = rig.establish(connection(rig, (WEB, 2), (BOOKS, 80)));
        rig.block(&["west/bank/cache", "10.2.1.7"], &[]);
        rig.drops(before.data(Server, 10), BLOCKED);
        rig.all_pass(after.exchange());
        rig.establish(connection(rig, (WEB, 3), (BOOKS, 80)));

        rig.edit(one, "['10.2.0.20', '10.2.1.7']");
        rig.all_pass(after.exchange());
        rig.drops(connection(rig, (WEB, 4), (BOOKS, 80)).syn(), BLOCKED);
    });
}
