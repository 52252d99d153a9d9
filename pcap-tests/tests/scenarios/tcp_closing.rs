use crate::prelude::*;

#[test]
fn half_closed_connection_carries_data_for_hours() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.all_pass([c.fin(Client), c.ack(Server)]);
        rig.wait(3 * HOUR);
        rig.all_pass([c.data(Server, 1000), c.ack(Client), c.fin(Server)]);
        rig.passes(c.ack(Client));
    });
}

#[test]
fn closed_flow_passes_a_repeated_fin_and_then_expires() {
    everywhere(|rig| {
        let mut c = rig.established();
        let [first, second, last] = c.close();
        rig.all_pass([first, second, last]);
        rig.wait(MINUTE);
        rig.all_pass([second, last]);
        rig.wait(3 * MINUTE);
        assert_eq!(rig.flows(), 0);
        rig.drops(second, DropReason::Policy);
    });
}

#[test]
fn refusal_passes_and_ends_the_flow() {
    everywhere(|rig| {
        let syn = rig.connection().syn();
        rig.all_pass([syn, syn.reset_reply()]);
        rig.wait(20);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn exact_reset_ends_the_flow_and_one_merely_near_does_not() {
    for who in [Client, Server] {
        everywhere(|rig| {
            let c = rig.established();
            rig.passes(c.peek(who, RST).seq_moved(5000));
            rig.wait(HOUR);
            assert_eq!(rig.send(c.peek(who, RST)), TRACKED);
            rig.wait(20);
            assert_eq!(rig.flows(), 0);
        });
    }
}

#[test]
fn connection_that_ignores_a_forged_reset_lives_on() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.passes(c.peek(Server, RST));
        rig.all_pass(c.exchange());
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn reopened_ports_get_fresh_state_and_fresh_timers() {
    let endings: [fn(&mut Connection) -> Vec<_>; 5] = [
        |c| c.close().into(),
        |c| vec![c.peek(Client, RST)],
        // The rest of these was lost, or the hosts crashed.
        |c| vec![c.fin(Server), c.fin(Client)],
        |c| vec![c.fin(Client)],
        |_| vec![],
    ];
    for ending in endings {
        everywhere(|rig| {
            let mut old = rig.established();
            rig.all_pass(ending(&mut old));
            let mut c = rig.establish(old.numbered([3_000_000_000, 5]));
            rig.wait(10 * MINUTE);
            assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
            rig.drops(old.data(Server, 10), DropReason::TcpWindow);
            assert_eq!(rig.flows(), 1);
        });
    }
}

#[test]
fn reused_port_recovers_from_a_server_in_time_wait() {
    for pause in [1, 3 * MINUTE] {
        everywhere(|rig| {
            let mut old = rig.established();
            rig.all_pass([old.fin(Server), old.fin(Client), old.ack(Server)]);
            rig.wait(pause);
            let c = old.numbered([5, 77]);
            let bare = old.ack(Server);
            rig.all_pass([c.peek(Client, SYN), bare, bare.reset_reply()]);
            let mut c = rig.establish(c);
            rig.wait(HOUR);
            assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
        });
    }
}

#[test]
fn crashed_client_resets_the_half_open_server_and_connects() {
    everywhere(|rig| {
        let old = rig.established();
        let c = old.numbered([3_000_000_000, 77]);
        let challenge = old.ack(Server);
        rig.all_pass([c.peek(Client, SYN), challenge, challenge.reset_reply()]);
        rig.establish(c);
    });
}

#[test]
fn crashed_server_may_refuse_a_new_syn() {
    everywhere(|rig| {
        let syn = rig.established().numbered([3_000_000_000, 0]).syn();
        rig.all_pass([syn, syn.reset_reply()]);
    });
}

#[test]
fn fast_open_syn_on_reused_ports_may_be_repeated_without_its_data() {
    everywhere(|rig| {
        let mut c = rig.established().numbered([3_000_000_000, 77]);
        let syn = c.send(Client, SYN, 500);
        rig.all_pass([syn, syn.len(0), c.syn_ack(), c.ack(Client)]);
    });
}

#[test]
fn resets_keep_passing_after_one_overtook_an_acknowledgement() {
    everywhere(|rig| {
        let mut c = rig.established();
        let (data, request) = (c.data(Server, 100), c.data(Client, 100));
        rig.all_pass([data, request.ack_moved(-100), c.ack(Server)]);
        rig.all_pass([c.peek(Client, RST), c.ack(Client), data.reset_reply()]);
    });
}

#[test]
fn reset_for_the_old_connection_may_follow_the_new_syn() {
    everywhere(|rig| {
        let old = rig.established();
        let mut c = old.numbered([5, 6]);
        rig.all_pass([old.peek(Client, RST), c.syn(), old.peek(Client, RST)]);
        rig.all_pass([c.syn_ack(), c.ack(Client)]);
    });
}
