use crate::prelude::*;

#[test]
fn allowed_connection_passes_from_first_segment_to_last() {
    everywhere(|rig| {
        let mut c = rig.connection();
        assert_eq!(rig.send(c.syn()), NEW);
        assert_eq!(rig.send(c.syn_ack()), TRACKED);
        rig.passes(c.ack(Client));
        rig.all_pass(c.exchange());
        rig.all_pass(c.close());
        assert_eq!(rig.count(|counters| &counters.flows_opened), 1);
        let handoffs = rig.count(|counters| &counters.handoffs);
        assert_eq!(handoffs > 0, rig.variant.workers > 1);
    });
}

#[test]
fn denial_leaves_no_state() {
    everywhere(|rig| {
        for (client, port) in [(WEB, 22), (BATCH, 443)] {
            let mut c = Connection::new(rig.at(client, 40_000), rig.at(DB, port));
            rig.drops(c.syn(), DropReason::Policy);
            rig.drops(c.syn_ack(), DropReason::NoFlow);
            rig.drops(c.ack(Client), DropReason::Policy);
        }
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn server_cannot_open_from_its_allowed_port() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.drops(c.peek(Server, SYN), DropReason::Policy);
        rig.drops(c.peek(Server, SYN | ACK), DropReason::NoFlow);
        rig.drops(c.data(Server, 10), DropReason::Policy);
    });
}

#[test]
fn server_cannot_send_a_syn_through_an_established_flow() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.drops(c.peek(Server, SYN), DropReason::TcpState);
        rig.all_pass(c.exchange());
    });
}

#[test]
fn impossible_flags_are_dropped_with_or_without_a_flow() {
    everywhere(|rig| {
        let impossible = [
            0,
            FIN,
            FIN | PSH | URG,
            SYN | FIN,
            SYN | RST,
            FIN | RST | ACK,
        ];
        let c = rig.connection();
        for flags in impossible {
            rig.drops(c.peek(Client, flags), DropReason::TcpFlags);
        }
        let mut c = rig.established();
        for flags in impossible {
            rig.drops(c.peek(Server, flags), DropReason::TcpFlags);
        }
        rig.all_pass(c.exchange());
    });
}

#[test]
fn handshake_may_be_repeated_at_any_time() {
    everywhere(|rig| {
        let mut c = rig.connection();
        let [syn, syn_ack, ack] = c.handshake();
        rig.all_pass([syn, syn, syn_ack, syn, syn_ack, ack, syn_ack, ack]);
        for _ in 0..100 {
            rig.all_pass([c.data(Client, 1400), c.data(Server, 1400)]);
        }
        rig.all_pass([syn, syn_ack]);
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn answer_to_something_not_sent_is_dropped() {
    everywhere(|rig| {
        let mut c = rig.connection();
        let [syn, syn_ack, ack] = c.handshake();
        rig.passes(syn);
        rig.drops(syn_ack.ack_moved(5000), DropReason::TcpWindow);
        rig.drops(syn.reset_reply().ack_moved(5000), DropReason::TcpWindow);
        rig.drops(ack.flags(RST).seq_moved(FAR), DropReason::TcpWindow);
        rig.all_pass([syn_ack, ack]);
    });
}

#[test]
fn simultaneous_open() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.all_pass([c.syn(), c.send(Server, SYN, 0)]);
        rig.all_pass([Client, Server].map(|who| c.peek(who, SYN | ACK).seq_moved(-1)));
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn fast_open_data_is_accepted_and_answered_early() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.all_pass([c.send(Client, SYN, 1000), c.syn_ack(), c.data(Server, 1400)]);
        rig.passes(c.ack(Client));
        rig.all_pass(c.close());
    });
}

#[test]
fn fast_open_data_may_be_refused_and_sent_again() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.passes(c.syn().len(1000));
        rig.all_pass([c.syn_ack(), c.data(Client, 1000), c.ack(Server)]);
    });
}

#[test]
fn ecn_flags_change_nothing() {
    everywhere(|rig| {
        let mut c = rig.connection();
        rig.passes(c.send(Client, SYN | ECE | CWR, 0));
        rig.passes(c.send(Server, SYN | ACK | ECE, 0));
        let mut congested = Ip::from(c.data(Client, 100));
        congested.ecn = 3;
        rig.passes(congested);
        rig.all_pass([
            c.peek(Server, ACK | ECE),
            c.send(Client, ACK | CWR | URG, 9),
        ]);
    });
}

#[test]
fn client_may_take_any_of_several_syn_cookies() {
    for taken in 0..3 {
        everywhere(|rig| {
            let mut tries = [7, 1 << 30, 3 << 30].map(|n| rig.connection().numbered([1000, n]));
            for c in &mut tries {
                rig.all_pass([c.syn(), c.syn_ack()]);
            }
            let mut c = tries[taken];
            rig.all_pass(c.exchange());
            rig.wait(HOUR);
            assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
            rig.drops(c.ack(Server).seq_moved(FAR), DropReason::TcpWindow);
        });
    }
}

#[test]
fn scaling_holds_if_only_the_second_answer_offers_it() {
    everywhere(|rig| {
        let mut cookie = rig.connection();
        cookie.scales[0] = Some(7);
        let mut c = cookie.numbered([cookie.next[0], 5]);
        c.scales[1] = Some(7);
        rig.all_pass([cookie.syn(), cookie.syn_ack()]);
        let c = rig.establish(c);
        rig.passes(c.ack(Server).len(100).seq_moved(4_000_000));
    });
}

#[test]
fn guessed_acknowledgement_does_not_establish_a_flow() {
    for cookies in [&[7][..], &[7, 1 << 30]] {
        everywhere(|rig| {
            let mut c = rig.connection();
            for cookie in cookies {
                c = c.numbered([1000, *cookie]);
                rig.all_pass([c.syn(), c.syn_ack()]);
            }
            rig.verdicts([c.ack(Client).ack_moved(-500); 2]);
            rig.wait(2 * MINUTE);
            assert_eq!(rig.flows(), 0);
        });
    }
}

#[test]
fn one_half_of_a_connection_is_dropped_with_a_reason_that_says_so() {
    everywhere(|rig| {
        let mut c = rig.connection();
        let [syn, _elsewhere, ack] = c.handshake();
        rig.passes(syn);
        rig.drops(ack, DropReason::OneWay);
    });
}

#[test]
fn loose_ranges_pass_one_half_and_still_meet_policy() {
    let loose = ["10.2.0.20/32", "fd00:2::20/128"].map(|range| range.parse().unwrap());
    let plan = Plan::default().with("[[rule]]\naction = 'allow'\nto = { name = 'cache' }");
    (plan.settings(|settings| settings.tcp.loose = loose.into())).run(|rig| {
        let mut c = rig.connection();
        let [syn, _, ack] = c.handshake();
        rig.all_pass([syn, ack, c.data(Client, 100).seq_moved(FAR)]);
        rig.wait(HOUR);
        rig.passes(c.fin(Client));

        let mut denied = Connection::new(rig.at(WEB, 1), rig.at(DB, 22));
        rig.drops(denied.syn(), DropReason::Policy);
        let [syn, _, ack] = Connection::new(rig.at(WEB, 1), rig.at(CACHE, 1)).handshake();
        rig.passes(syn);
        rig.drops(ack, DropReason::OneWay);
    });
}

#[test]
fn loose_flow_forgets_the_fins_of_an_earlier_connection() {
    let loose = ["0.0.0.0/0", "::/0"].map(|range| range.parse().unwrap());
    (Plan::plain().settings(|settings| settings.tcp.loose = loose.into())).run(|rig| {
        let mut c = rig.established();
        rig.all_pass([c.fin(Client), c.fin(Server)]);
        let mut c = rig.establish(c.numbered([5, 6]));
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
        rig.drops(c.peek(Server, SYN), DropReason::Policy);
    });
}
