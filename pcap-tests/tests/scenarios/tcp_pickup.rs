use crate::prelude::*;

#[test]
fn connection_is_picked_up_in_the_direction_that_policy_allows() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.drops(c.ack(Server).len(10), DropReason::Policy);
        assert_eq!(rig.send(c.data(Client, 10)), NEW);
        // Its window scale was not seen.
        rig.passes(c.ack(Server).len(10).seq_moved(4_000_000));
        rig.all_pass(c.exchange());
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
        rig.drops(c.ack(Client).seq_moved(FAR), DropReason::TcpWindow);
    });
}

#[test]
fn connection_that_was_saved_at_its_syn_goes_on_whether_or_not_its_answer_is_seen() {
    for is_answer_seen in [false, true] {
        everywhere(|rig| {
            let mut c = rig.connection();
            let [syn, syn_ack, ack] = c.handshake();
            rig.passes(syn);
            rig.restore_flows();
            rig.restore_flows();
            if is_answer_seen {
                rig.all_pass([syn_ack, ack]);
            }
            let first = rig.send(c.data(Client, 10));
            assert_eq!(first, if is_answer_seen { TRACKED } else { NEW });
            rig.all_pass(c.exchange());
            rig.wait(HOUR);
            assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
        });
    }
}

#[test]
fn pickup_can_be_switched_off() {
    (Plan::default().settings(|settings| settings.tcp.pickup = false)).run(|rig| {
        rig.drops(rig.connection().ack(Client), DropReason::NoFlow);
        rig.drops(rig.connection().fin(Client), DropReason::NoFlow);
        rig.established();
    });
}

#[test]
fn connection_is_picked_up_at_the_clients_fin() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.drops(c.peek(Server, FIN | ACK), DropReason::Policy);
        assert_eq!(rig.send(c.send(Client, FIN | ACK, 10)), NEW);
        rig.all_pass([c.data(Server, 300), c.ack(Client)]);
        rig.wait(HOUR);
        rig.all_pass([c.data(Server, 300), c.fin(Server), c.ack(Client)]);
        rig.wait(3 * MINUTE);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn reset_or_syn_ack_is_not_picked_up() {
    everywhere(|rig| {
        for flags in [RST, RST | ACK, SYN | ACK] {
            rig.drops(rig.connection().peek(Client, flags), DropReason::NoFlow);
        }
    });
}

#[test]
fn stray_segment_does_not_shut_out_the_true_connection() {
    for first in [Client, Server] {
        everywhere(|rig| {
            let mut c = rig.connection();
            rig.passes(c.ack(Client).seq_moved(FAR).ack_moved(FAR));
            rig.passes(c.data(first, 10));
            rig.all_pass(c.exchange());
        });
    }
}

#[test]
fn servers_reset_ends_a_picked_up_flow_and_a_blind_one_does_not() {
    everywhere(|rig| {
        let ack = rig.connection().ack(Client);
        rig.all_pass([ack, ack.reset_reply().seq_moved(FAR)]);
        rig.wait(20);
        assert_eq!(rig.send(ack.reset_reply()), TRACKED);
        rig.wait(20);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn reset_for_data_from_before_the_pickup_passes() {
    everywhere(|rig| {
        let mut c = rig.connection();
        let behind = c.ack(Server).ack_moved(-3000);
        rig.all_pass([c.data(Client, 1400), behind, behind.reset_reply()]);
    });
}

#[test]
fn true_client_may_reuse_the_ports_of_a_flow_picked_up_backwards() {
    Plan::default().with(DB_MAY_OPEN).run(|rig| {
        let mut old = rig.connection();
        rig.all_pass([old.data(Server, 10), old.ack(Client)]);
        let c = old.numbered([3_000_000_000, 5]);
        // A SYN alone takes nothing from the old connection.
        rig.all_pass([c.peek(Client, SYN), old.data(Server, 10), old.ack(Client)]);
        let mut c = rig.establish(c);

        // It is now the client's flow, and needs only the client's rule.
        rig.edit(DB_MAY_OPEN, "");
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn syn_against_a_picked_up_flow_meets_policy() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.all_pass(c.exchange());
        rig.drops(c.peek(Server, SYN), DropReason::Policy);
        rig.all_pass(c.exchange());
    });
}
