use crate::prelude::*;

fn ping(rig: &Rig, from: Host, to: Host, identifier: u16) -> Ip {
    Ip::ping(rig.ip(from), rig.ip(to), identifier, 56)
}

#[test]
fn echo_reply_needs_its_request() {
    everywhere(|rig| {
        let request = ping(rig, WEB, DB, 7);
        rig.drops(request.pong(), DropReason::NoFlow);
        rig.all_pass([&request, &request.pong(), &request]);
        rig.drops(ping(rig, WEB, DB, 8).pong(), DropReason::NoFlow);
        rig.drops(ping(rig, DB, WEB, 7), DropReason::Policy);
        rig.wait(MINUTE);
        rig.drops(request.pong(), DropReason::NoFlow);
    });
}

#[test]
fn other_queries_are_tracked_too() {
    Plan::plain()
        .with("[[rule]]\naction = 'allow'\nfrom = { name = 'web' }")
        .run(|rig| {
            let requests: &[u8] = if rig.variant.is_v6 {
                &[139, 160]
            } else {
                &[13, 15, 17, 42]
            };
            for &request in requests {
                let reply = Ip::icmp(rig.ip(DB), rig.ip(WEB), [request + 1, 0], &[1; 16]);
                rig.drops(&reply, DropReason::NoFlow);
                rig.passes(Ip::icmp(rig.ip(WEB), rig.ip(DB), [request, 0], &[1; 16]));
                rig.passes(reply);
            }
        });
}

#[test]
fn too_big_passes_under_default_deny_if_it_quotes_a_live_flow() {
    everywhere(|rig| {
        let [request, reply] = [Client, Server].map(|who| Ip::from(rig.connection().ack(who)));
        let errors = [
            (&request, WEST_ROUTER),
            (&request, OUTSIDER),
            (&reply, EAST_ROUTER),
        ]
        .map(|(packet, router)| packet.error(rig.ip(router), IcmpError::TooBig));
        for error in &errors {
            rig.drops(error, DropReason::NoFlow);
        }
        rig.established();
        assert_eq!(rig.verdicts(&errors), [Some(RELATED); 3]);
        assert_eq!(rig.flows(), 1);
    });
}

#[test]
fn errors_relate_to_every_protocol() {
    everywhere(|rig| {
        let [web, db] = rig.connection().ends;
        for packet in [
            Ip::udp(web, db, 10),
            Ip::sctp(web, db, 0, &[Chunk::Init(1)]),
            ping(rig, WEB, DB, 1),
            Ip::new(web.ip(), db.ip(), 47, vec![0; 8]),
        ] {
            rig.passes(&packet);
            for error in [IcmpError::PortUnreachable, IcmpError::TimeExceeded] {
                assert_eq!(rig.send(packet.error(db.ip(), error)), RELATED);
            }
        }
    });
}

#[test]
fn error_may_quote_a_first_fragment_only() {
    everywhere(|rig| {
        let fragments = rig.datagrams(100)[0].fragments(1, 64);
        rig.verdicts(&fragments);
        let [first, second] = [0, 1].map(|at| fragments[at].error(rig.ip(DB), IcmpError::TooBig));
        assert_eq!(rig.send(first), RELATED);
        rig.drops(second, DropReason::NoFlow);
    });
}

#[test]
fn error_goes_only_to_the_sender_of_what_it_quotes() {
    everywhere(|rig| {
        let [request, _] = rig.datagrams(10);
        rig.passes(&request);
        let mut error = request.error(rig.ip(DB), IcmpError::PortUnreachable);
        error.destination = rig.ip(BATCH);
        rig.drops(error, DropReason::NoFlow);
        let from_east = request.error(rig.ip(EAST_ROUTER), IcmpError::TooBig);
        assert_eq!(rig.send_from(WEST, &from_east), Drop(DropReason::Spoofed));
        assert_eq!(rig.send_from(EAST, &from_east), Drop(DropReason::NoFlow));
    });
}

#[test]
fn redirect_is_not_related() {
    everywhere(|rig| {
        let [request, _] = rig.datagrams(10);
        rig.passes(&request);
        rig.drops(
            request.error(rig.ip(DB), IcmpError::Redirect),
            DropReason::Policy,
        );
    });
}

#[test]
fn errors_do_not_keep_a_flow_alive() {
    everywhere(|rig| {
        let [request, _] = rig.datagrams(10);
        let error = request.error(rig.ip(DB), IcmpError::PortUnreachable);
        rig.passes(request);
        rig.wait(25);
        rig.passes(&error);
        rig.wait(10);
        rig.drops(error, DropReason::NoFlow);
    });
}
