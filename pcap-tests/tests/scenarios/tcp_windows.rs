use crate::prelude::*;

fn scaled(rig: &mut Rig, scales: [Option<u8>; 2]) -> Connection {
    let c = rig.connection();
    rig.establish(Connection { scales, ..c })
}

#[test]
fn segment_far_outside_the_window_is_dropped_and_the_flow_lives() {
    everywhere(|rig| {
        let mut c = rig.established();
        for who in [Client, Server] {
            for flags in [ACK, FIN | ACK, RST, RST | ACK] {
                for by in [FAR, -FAR, 1_000_000, i32::MIN] {
                    rig.drops(c.peek(who, flags).seq_moved(by), DropReason::TcpWindow);
                }
            }
            rig.drops(
                c.peek(who, RST | ACK).ack_moved(1000),
                DropReason::TcpWindow,
            );
            for by in [1, FAR, -FAR] {
                rig.drops(c.ack(who).ack_moved(by), DropReason::TcpWindow);
            }
        }
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn stray_syn_does_not_open_the_window() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.all_pass([c.peek(Client, SYN).seq_moved(FAR), c.ack(Server)]);
        rig.drops(c.ack(Server).len(10).seq_moved(FAR), DropReason::TcpWindow);
        rig.drops(c.peek(Client, RST).seq_moved(-FAR), DropReason::TcpWindow);
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn window_scales_by_the_receivers_shift() {
    everywhere(|rig| {
        let c = scaled(rig, [Some(0), Some(7)]);
        rig.passes(c.ack(Client).len(100).seq_moved(8_000_000));
        rig.drops(c.ack(Client).seq_moved(20_000_000), DropReason::TcpWindow);
        rig.drops(c.ack(Server).seq_moved(1_000_000), DropReason::TcpWindow);
    });
}

#[test]
fn window_does_not_scale_unless_both_ends_ask() {
    for scales in [[Some(7), None], [None, Some(7)]] {
        everywhere(|rig| {
            let c = scaled(rig, scales);
            for who in [Client, Server] {
                rig.drops(c.ack(who).seq_moved(1_000_000), DropReason::TcpWindow);
            }
        });
    }
}

#[test]
fn largest_window_is_usable() {
    everywhere(|rig| {
        let c = scaled(rig, [Some(14), Some(255)]);
        for who in [Client, Server] {
            rig.passes(c.ack(who).len(100).seq_moved(1_000_000_000));
            rig.passes(c.ack(who).len(100));
        }
    });
}

#[test]
fn sequence_numbers_wrap() {
    everywhere(|rig| {
        let mut c = rig.establish(rig.connection().numbered([u32::MAX, u32::MAX - 500]));
        rig.all_pass(c.exchange());
        rig.passes(c.ack(Server).len(300).seq_moved(-300));
        rig.all_pass(c.close());
    });
}

#[test]
fn first_segment_again_after_a_long_transfer_harms_nobody() {
    Plan::plain().run(|rig| {
        let mut c = rig.established();
        let (first, old_ack) = (c.ack(Client).len(1400), c.ack(Server));
        for _ in 0..200 {
            rig.all_pass([c.data(Client, 9000), c.ack(Server)]);
        }
        rig.all_pass([first, old_ack]);
        rig.wait(HOUR);
        assert_eq!(rig.send(c.data(Server, 10)), TRACKED);
    });
}

#[test]
fn zero_window_is_probed_and_reopened() {
    everywhere(|rig| {
        let mut c = rig.established();
        rig.all_pass([c.data(Client, 1000), c.ack(Server).window(0)]);
        for probe in [c.ack(Client).len(1), c.ack(Client).seq_moved(-1)] {
            rig.wait(2 * MINUTE);
            rig.all_pass([probe, c.ack(Server).window(0)]);
        }
        rig.passes(c.ack(Server));
        rig.all_pass(c.exchange());
    });
}

#[test]
fn keepalive_passes_after_two_hours_and_after_a_day() {
    everywhere(|rig| {
        let c = rig.established();
        for idle in [2 * HOUR, 25 * HOUR] {
            rig.wait(idle);
            assert_eq!(rig.send(c.ack(Server).seq_moved(-1)), TRACKED);
            rig.passes(c.ack(Client));
        }
    });
}

#[test]
fn dropped_segments_do_not_keep_a_flow_alive() {
    let plan = Plan::plain().settings(|settings| settings.timeouts.tcp_established.0 = 100);
    plan.run(|rig| {
        let c = rig.established();
        rig.wait(90);
        rig.drops(c.ack(Server).seq_moved(FAR), DropReason::TcpWindow);
        rig.wait(20);
        assert_eq!(rig.count(|counters| &counters.flows_expired), 1);
    });
}

#[test]
fn segments_that_overtake_each_other_pass() {
    everywhere(|rig| {
        let mut c = rig.established();
        let flight = [(); 4].map(|()| c.data(Client, 1400));
        let fin = c.fin(Client);
        rig.all_pass([fin, flight[3], flight[1], flight[0], flight[2], flight[1]]);
        rig.passes(c.ack(Server));
    });
}
