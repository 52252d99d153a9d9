use crate::prelude::*;

const DB_ADDRESSES: &str = r#"addresses = ["10.2.0.20", "fd00:2::20"]"#;

fn revoke_tcp(rig: &mut Rig) {
    rig.edit(r#""tcp/443", "#, "");
}

#[test]
fn only_the_revoked_flow_stops_even_if_the_server_speaks_first_and_may_open() {
    let plan = Plan::default().with(DB_MAY_OPEN);
    let plan = plan.with("[[rule]]\naction = 'allow'\nports = 'tcp/80'");
    for pause in [0, MINUTE] {
        plan.run(|rig| {
            let mut revoked = rig.established();
            let mut kept = rig.establish(Connection::new(rig.at(WEB, 1), rig.at(DB, 80)));
            revoke_tcp(rig);
            rig.wait(pause);
            for who in [Server, Client, Server] {
                rig.drops(revoked.data(who, 10), DropReason::Revoked);
                assert_eq!(rig.send(kept.data(who, 10)), TRACKED);
            }
            assert_eq!(rig.count(|counters| &counters.flows_revoked), 1);
        });
    }
}

#[test]
fn every_syn_meets_policy() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.all_pass(c.close());
        revoke_tcp(rig);
        rig.drops(rig.connection().syn(), DropReason::Policy);
    });
}

#[test]
fn revoked_flow_gives_way_to_a_syn_that_is_allowed_again() {
    everywhere(|rig| {
        let mut old = rig.established();
        revoke_tcp(rig);
        rig.drops(old.data(Server, 10), DropReason::Revoked);
        rig.append("[[rule]]\naction = 'allow'\nports = 'tcp/443'");
        rig.drops(old.data(Server, 10), DropReason::Revoked);
        rig.establish(old.numbered([5, 6]));
    });
}

#[test]
fn revoked_datagram_flow_is_judged_anew_only_in_its_first_direction() {
    Plan::default().with(DB_MAY_OPEN).run(|rig| {
        let [request, reply] = rig.datagrams(10);
        rig.all_pass([&request, &reply]);
        rig.edit("udp/443", "udp/444");
        rig.drops(&reply, DropReason::Revoked);
        rig.drops(
            request.error(rig.ip(DB), IcmpError::TooBig),
            DropReason::Revoked,
        );
        rig.drops(&request, DropReason::Policy);
        rig.edit("udp/444", "udp/443");
        rig.drops(&reply, DropReason::Revoked);
        assert_eq!(rig.verdicts([request, reply]), [NEW, TRACKED].map(Some));
    });
}

#[test]
fn cut_flow_expires() {
    everywhere(|rig| {
        rig.established();
        revoke_tcp(rig);
        rig.wait(10);
        rig.wait(19 * MINUTE);
        assert_eq!(rig.flows(), 1);
        rig.wait(2 * MINUTE);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn unrelated_changes_leave_a_flow_alone() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.edit(r#"name = "cache""#, r#"name = "other""#);
        rig.append(DB_MAY_OPEN);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
        assert_eq!(rig.count(|counters| &counters.flows_revoked), 0);
    });
}

#[test]
fn pod_that_inherits_an_address_does_not_inherit_its_flows() {
    Plan::default().with(ALLOW_ALL).run(|rig| {
        let mut old = rig.established();
        rig.edit(DB_ADDRESSES, r#"addresses = ["10.2.0.77"]"#);
        rig.append(&format!(
            "[[endpoint]]\ncluster = 'west'\nnamespace = 'bank'\nname = 'heir'\n{DB_ADDRESSES}"
        ));
        rig.drops(old.data(Server, 10), DropReason::OwnerChanged);
        let mut new = rig.establish(old.numbered([5, 6]));

        // The first pod's deletion comes late, and takes nothing from the second.
        rig.edit("[[endpoint]]\ncluster = \"west\"\nnamespace = \"bank\"\nname = \"db\"\naddresses = [\"10.2.0.77\"]", "");
        assert_eq!(rig.send(new.data(Server, 10)), TRACKED);
    });
}

#[test]
fn pod_recreated_under_the_same_name_is_another_pod() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.edit(DB_ADDRESSES, &format!("{DB_ADDRESSES}\nuid = 'second'"));
        rig.drops(c.data(Server, 10), DropReason::OwnerChanged);
    });
}

#[test]
fn pod_that_connects_before_it_is_known_succeeds_on_its_retry() {
    let rejecting = picket_engine::settings::DenyAction::Reject;
    let plan = Plan::default().settings(|settings| settings.enforcement.deny = rejecting);
    plan.with(ALLOW_ALL).run(|rig| {
        let c = Connection::new(rig.at(UNKNOWN_POD, 1), rig.at(DB, 443));
        rig.drops(c.peek(Client, SYN), DropReason::UnknownPod);
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 0);
        assert_eq!(rig.flows(), 0);
        rig.append(&format!(
            "[[endpoint]]\ncluster = 'east'\nnamespace = 'shop'\nname = 'new'\naddresses = '{}'",
            rig.ip(UNKNOWN_POD)
        ));
        rig.establish(c);
    });
}

#[test]
fn stale_cluster_opens_nothing_with_its_pods_and_keeps_its_flows() {
    let rejecting = picket_engine::settings::DenyAction::Reject;
    let plan = Plan::plain().settings(|settings| settings.enforcement.deny = rejecting);
    plan.with(ALLOW_ALL).run(|rig| {
        let mut old = rig.established();
        rig.set_stale(&["west"]);
        let to = |server| Connection::new(rig.at(WEB, 1), rig.at(server, 443));
        let [new, to_node] = [DB, WEST_NODE].map(to);
        for (who, flags) in [(Client, SYN), (Client, ACK), (Server, SYN)] {
            rig.drops(new.peek(who, flags), DropReason::StaleCluster);
        }
        assert_eq!(rig.count(|counters| &counters.rejects_sent), 0);
        rig.establish(to_node);
        rig.append(DB_MAY_OPEN);
        rig.wait(MINUTE);
        assert_eq!(rig.verdicts(old.exchange()), [Some(TRACKED); 3]);

        rig.set_stale(&[]);
        rig.establish(new);
    });
}
