//! Connections to Services and node ports, and what a reload does to them.

use crate::prelude::*;

const BOOKS: Host = Host(96, 0, 10);
const WEST_NODE: &str = "10.2.1.1:30080";

/// `web` may reach `db` (10.2.0.20), but not `cache` (10.2.0.21).
const SERVICE: &str = "[[service]]
    cluster = 'west'
    name = 'books'
    addresses = '10.96.0.10'
    ports = { port = 'tcp/80', node_port = 30080, backends = 'all:443' }
    pools = { all = ['10.2.0.20'] }";

fn plan() -> Plan {
    Plan::plain().v4().with(SERVICE)
}

/// Connections from `web`'s `port` to the cluster IP and to the node port.
fn connections(rig: &Rig, port: u16) -> [Connection; 2] {
    [rig.at(BOOKS, 80), WEST_NODE.parse().unwrap()].map(|to| Connection::new(rig.at(WEB, port), to))
}

#[test]
fn service_is_allowed_only_if_all_its_backends_are() {
    let service = "[[service]]
        cluster = 'west'
        namespace = 'bank'
        name = 'books'
        addresses = ['10.96.0.10', 'fd00:96::10']
        ports = [
          { port = 'tcp/80', backends = ['10.2.0.20:443', '[fd00:2::20]:443'] },
          { port = 'tcp/81', backends = ['10.2.0.20:443', '10.2.0.21:443', '[fd00:2::21]:443'] },
        ]";
    Plan::default().with(service).run(|rig| {
        let to = |port| Connection::new(rig.at(WEB, 1), rig.at(Host(96, 0, 10), port));
        let [allowed, mut mixed, mut closed] = [80, 81, 443].map(to);
        let mut c = rig.establish(allowed);
        rig.drops(mixed.syn(), DropReason::Policy);
        rig.drops(closed.syn(), DropReason::NoBackends);
        rig.edit(r#""tcp/443", "#, "");
        rig.drops(c.data(Server, 10), DropReason::Revoked);
    });
}

#[test]
fn change_of_backends_cuts_no_flow_and_change_of_policy_does() {
    for (backends, denial) in [
        ("['10.2.0.20', '10.2.0.21']", DropReason::Policy),
        ("['10.2.0.20', '10.2.0.99']", DropReason::UnknownPod),
        ("[]", DropReason::NoBackends),
    ] {
        // The first packet after the reload judges a flow again, or else the sweep does.
        for idle in [0, 20] {
            plan().run(|rig| {
                let mut open = connections(rig, 1).map(|it| rig.establish(it));
                rig.edit("['10.2.0.20']", backends);
                rig.wait(idle);
                for (open, mut new) in open.iter_mut().zip(connections(rig, 2)) {
                    rig.all_pass(open.exchange());
                    rig.drops(new.syn(), denial);
                }
                rig.edit(r#""tcp/443", "#, "");
                rig.wait(idle);
                for open in &mut open {
                    rig.drops(open.data(Server, 10), DropReason::Revoked);
                }
            });
        }
    }
}

#[test]
fn syn_on_the_ports_of_an_open_flow_cannot_reach_a_denied_newcomer() {
    plan().run(|rig| {
        let [first, _] = connections(rig, 1);
        let mut open = rig.establish(first);
        rig.edit("['10.2.0.20']", "['10.2.0.20', '10.2.0.21']");
        let [mut again, _] = connections(rig, 1);
        rig.drops(again.syn(), DropReason::Policy);
        rig.all_pass(open.exchange());
    });
}

#[test]
fn node_port_of_a_stale_cluster_opens_nothing() {
    plan().with(ALLOW_ALL).run(|rig| {
        rig.set_stale(&["west"]);
        let [_, mut node_port] = connections(rig, 1);
        rig.drops(node_port.syn(), DropReason::StaleCluster);
        let mut node = Connection::new(rig.at(WEB, 1), "10.2.1.1:22".parse().unwrap());
        rig.passes(node.syn());
    });
}
