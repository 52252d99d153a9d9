//! Inspected flows in the engine: verdicts, resets, and changes of policy or of process. The crate
//! `picket-inspect` tests the reading of streams.

use pcap_tests::rig::Emitted;
use picket_engine::DropReason::*;
use picket_engine::settings::Mode;
use picket_engine::{DeniedRequest, Direction};

use crate::prelude::*;
use crate::reject::{assert_checksum, read_ip};

const GRANT: &str = "
[[rule]]
origin = 'public pages'
action = 'allow'
from = { name = 'web' }
to = { name = 'db' }
ports = 'tcp/80'
requests = { method = ['GET', 'PUT'], path = '/public*' }
";
const NAMES: &str = "[[rule]]\naction = 'allow'\nports = 'tcp/80'\nrequests.server_name = 'public'";

const PUBLIC: &[u8] = b"GET /public HTTP/1.1\r\nHost: db\r\n\r\n";
const SECRET: &[u8] = b"GET /secret?token=1 HTTP/1.1\r\nHost: db\r\n\r\n";
const HELLO: &[u8] = b"\x16\x03\x01\0\x3e\x01\0\0\x3a\x03\x03................................\
    \0\0\x02\x13\x01\x01\0\0\x0f\0\0\0\x0b\0\x09\0\0\x06public";

/// One that [`GRANT`] denies in each protocol.
pub const STREAMS: [&[u8]; 3] = [
    b"GET /public/%61 HTTP/1.1\r\n\r\nGET /secret HTTP/1.1\r\n\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\x0b\x01\x04\0\0\0\x01\x82\x86\x44\x07/secret",
    HELLO,
];

pub fn with_grant(policy: &str) -> String {
    policy.replace("version = 1", "version = 3") + GRANT
}

fn granting(mut plan: Plan) -> Plan {
    plan.policy = with_grant(&plan.policy);
    plan
}

fn plain() -> Plan {
    granting(Plan::plain().v4())
}

fn to_port_80(rig: &Rig, from: u16) -> Connection {
    Connection::new(rig.at(WEB, from), rig.at(DB, 80))
}

fn open(rig: &mut Rig, from: u16) -> Connection {
    let mut c = to_port_80(rig, from);
    rig.all_pass(c.handshake());
    c
}

/// An open connection on which one request has been answered.
fn used(rig: &mut Rig, from: u16) -> Connection {
    let mut c = open(rig, from);
    rig.passes(c.write(Client, PUBLIC));
    rig.passes(c.write(Server, "HTTP/1.1 204 No Content\r\n\r\n"));
    c
}

fn emit(rig: &mut Rig, packet: impl Into<Ip>) -> Emitted {
    let id = rig.inject(packet);
    rig.emitted(id).clone()
}

fn inspected(rig: &Rig) -> u64 {
    rig.count(|counters| &counters.flows_inspected)
}

/// Checks that a packet from `sender` was dropped, and that each end of `c` got the reset that it
/// would accept.
#[track_caller]
fn assert_reset(rig: &Rig, emitted: &Emitted, reason: DropReason, c: &Connection, sender: usize) {
    assert_eq!(emitted.result.verdict, Drop(reason));
    let directions: Vec<_> = emitted.resets.iter().map(|it| it.0).collect();
    assert_eq!(directions, [Direction::Back, Direction::Onward]);
    for ((_, frame), from) in emitted.resets.iter().zip([sender ^ 1, sender]) {
        let expected = Ip::from(c.peek([Client, Server][from], RST).window(0));
        let inner = read_ip(&frame[frame.len() - expected.bytes().len()..]);
        assert_checksum(&inner, 8);
        assert_eq!(
            (inner.source, &inner.payload),
            (expected.source, &expected.payload)
        );
    }
    // The onward one has the link and tunnel headers of a packet from the sender.
    let like = rig.wrap(emitted.from, &c.peek([Client, Server][sender], RST).into());
    let onward = &emitted.resets[1].1;
    assert_eq!((onward.len(), &onward[..14]), (like.len(), &like[..14]));
}

/// Packets that end in `reason`, for a rig with room for 16 inspected flows and 1 MiB of buffers.
pub fn trigger(rig: &mut Rig, reason: DropReason) -> Vec<Ip> {
    rig.policy = with_grant(&rig.policy);
    rig.append("");
    let mut c = open(rig, 1);
    let long_line = |c: &mut Connection| c.write(Client, [b'A'; 60_000]);
    match reason {
        RequestDenied | Reset => vec![c.write(Client, SECRET), c.ack(Server).into()],
        EncryptedHttp => vec![c.write(Client, HELLO)],
        UnknownProtocol => vec![c.write(Client, [0; 8])],
        AmbiguousRequest => vec![c.write(Client, "GET /public/../secret HTTP/1.1\r\n\r\n")],
        RetransmissionDiffers => vec![{ c }.write(Client, PUBLIC), c.write(Client, SECRET)],
        RequestLimit => vec![long_line(&mut c), long_line(&mut c)],
        OutOfOrder => vec![c.data(Client, 1).seq_moved(1).into()],
        Uninspected => vec![to_port_80(rig, 2).write(Client, PUBLIC)],
        _ => (2..40)
            .flat_map(|port| {
                let mut c = to_port_80(rig, port);
                let handshake = c.handshake().map(Ip::from).into_iter();
                handshake.chain((reason == InspectionBuffers).then(|| long_line(&mut c)))
            })
            .collect(),
    }
}

#[test]
fn a_denied_request_is_reported_and_both_ends_are_reset() {
    granting(Plan::default()).run(|rig| {
        let mut c = used(rig, 1);
        rig.passes(c.write(Client, &SECRET[..20]));
        // The client has not yet seen this, and its reset must allow for it.
        let last = { c }.write(Client, &SECRET[20..]);
        rig.passes(c.write(Server, "late"));

        let denial = emit(rig, last);

        assert_reset(rig, &denial, RequestDenied, &c, 0);
        assert!(denial.result.rule.is_some());
        let requests: Vec<_> = denial.requests.iter().map(|it| it.to_string()).collect();
        assert_eq!(requests, ["GET /secret (host db)"]);
        let judged = [
            rig.count(|c| &c.requests_allowed),
            rig.count(|c| &c.requests_denied),
        ];
        assert_eq!(judged, [1, 1]);
        assert_eq!((inspected(rig), rig.count(|c| &c.inspection_bytes)), (0, 0));
        // An end that lost its reset gets another.
        for who in [Client, Server] {
            let later = emit(rig, c.ack(who));
            assert!(later.result.verdict == Drop(Reset) && later.reject.is_some());
        }
        let mut again = to_port_80(rig, 1).numbered([5, 6]);
        rig.all_pass(again.handshake());
        rig.drops(again.write(Client, SECRET), RequestDenied);
    });
}

#[test]
fn a_reported_path_is_short_and_printable() {
    plain().run(|rig| {
        let request = format!("GET /\u{9b}{}?secret HTTP/1.1\r\n\r\n", "a".repeat(300));
        let packet = open(rig, 1).write(Client, request);
        let expected = DeniedRequest {
            method: Some("GET".into()),
            path: Some(format!("/%C2%9B{}…", "a".repeat(157))),
            ..DeniedRequest::default()
        };
        assert_eq!(emit(rig, packet).requests, [expected]);
    });
}

#[test]
fn other_flows_take_no_stream_and_a_finished_one_gives_way() {
    let mut plan = plain().settings(|settings| settings.inspection.max_flows.0 = 5);
    plan.workers = vec![1];
    plan.with("[[rule]]\naction = 'allow'\nfrom = { name = 'db' }\nrequests.path = '/'")
        .run(|rig| {
            rig.established();
            assert_eq!(inspected(rig), 0);
            // A flood of SYNs replaces only itself.
            let syns: Vec<_> = (100..120).map(|port| to_port_80(rig, port).syn()).collect();
            rig.all_pass(syns);
            let mut flows = [1, 2, 3, 4].map(|port| used(rig, port));
            rig.drops(to_port_80(rig, 5).syn(), InspectionFull);
            rig.all_pass(flows[0].close());
            used(rig, 5);
            // West has a share of its own.
            rig.passes(Connection::new(rig.at(DB, 1), rig.at(WEB, 81)).syn());
            rig.wait(6 * 24 * HOUR);
            rig.wait(10);
            assert_eq!(inspected(rig), 0);
        });
}

#[test]
fn fragments_padding_and_options_do_not_hide_a_request() {
    granting(Plan::default()).run(|rig| {
        for (port, request, verdict) in [(1, PUBLIC, TRACKED), (2, SECRET, Drop(RequestDenied))] {
            let mut packet = open(rig, port).write(Client, request);
            match rig.variant.is_v6 {
                true => packet = packet.extension(60, &[0; 6]),
                false => packet.options = vec![1; 4],
            }
            let verdicts = rig.verdicts(packet.fragments(port, 32).into_iter().rev());
            assert!(
                verdicts.iter().all(|it| *it == Some(verdict)),
                "{verdicts:?}"
            );
        }
        let mut c = open(rig, 3);
        let padded = [rig.wrap(EAST, &c.write(Client, "GET /")), b"public ".into()].concat();
        assert_eq!(rig.send_frame(EAST, padded), TRACKED);
        rig.drops(c.write(Client, &SECRET[5..]), RequestDenied);
    });
    granting(Plan::plain()).run(|rig| {
        for (port, request, verdict) in [(1, PUBLIC, TRACKED), (2, SECRET, Drop(RequestDenied))] {
            let inner = open(rig, port).write(Client, request);
            let outer = Encap::Vxlan.tunnel(&inner, rig.nodes(EAST));
            let verdicts = rig.verdicts(outer.fragments(port, 96));
            assert_eq!(verdicts, [Some(verdict); 2]);
        }
    });
}

#[test]
fn the_syn_and_the_urgent_flag_are_inspected() {
    plain().run(|rig| {
        assert_eq!(rig.send(to_port_80(rig, 1).syn().carrying(PUBLIC)), NEW);
        let denial = emit(rig, to_port_80(rig, 2).syn().carrying(SECRET));
        assert!(denial.result.verdict == Drop(RequestDenied) && denial.reject.is_some());

        let mut c = to_port_80(rig, 3);
        rig.drops({ c }.syn().carrying(&PUBLIC[..9]), OutOfOrder);
        rig.all_pass(c.handshake());
        rig.passes(c.write(Client, PUBLIC));
        rig.drops(c.peek(Client, ACK | URG), AmbiguousRequest);
    });
}

#[test]
fn later_requests_meet_the_new_rules() {
    plain().run(|rig| {
        let [mut one, mut other] = [1, 2].map(|port| used(rig, port));
        rig.passes(one.write(Client, &SECRET[..9]));
        rig.edit("/public*", "/secret*");
        rig.wait(10);
        rig.passes(one.write(Client, &SECRET[9..]));
        rig.drops(other.write(Client, PUBLIC), RequestDenied);

        rig.append("[[rule]]\naction = 'allow'\nports = 'tcp/80'");
        rig.passes(one.write(Client, [0; 8]));
        assert_eq!(inspected(rig), 0);
    });
}

#[test]
fn an_encrypted_flow_is_cut_when_its_server_name_is_no_longer_allowed() {
    plain().with(NAMES).run(|rig| {
        let mut c = open(rig, 1);
        rig.passes(c.write(Client, HELLO));
        rig.edit("/public*", "/other*");
        rig.passes(c.data(Client, 100));
        rig.edit("server_name = 'public'", "server_name = 'other'");
        rig.drops(c.data(Client, 100), Revoked);
    });
}

#[test]
fn a_flow_whose_start_was_not_read_is_reset_at_its_next_packet_from_either_end() {
    let losses: [fn(&mut Rig); 5] = [
        |rig| {
            rig.edit("tcp/443", "tcp/80");
            rig.wait(10);
            rig.edit("\"tcp/80", "\"tcp/443");
            rig.wait(10);
        },
        Rig::restore_flows,
        Rig::restart,
        |rig| {
            rig.restart();
            rig.wait(10);
        },
        |rig| {
            rig.wait(6 * 24 * HOUR);
            rig.wait(10);
        },
    ];
    for (lose_state, sender) in losses.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        // The server's packet must not reopen the flow backwards, as a plain one.
        granting(Plan::plain()).with(DB_MAY_OPEN).run(|rig| {
            let c = used(rig, 1);
            lose_state(rig);
            assert_eq!(rig.count(|counters| &counters.flows_revoked), 0);
            let emitted = emit(rig, { c }.write([Client, Server][sender], PUBLIC));
            assert_reset(rig, &emitted, Uninspected, &c, sender);
            assert!(!rig.send({ c }.write(Client, PUBLIC)).forwards());
            rig.restore_flows();
            used(rig, 1);
        });
    }
}

#[test]
fn a_restart_does_not_turn_a_guess_at_the_client_into_a_fact() {
    Plan::plain().with(DB_MAY_OPEN).run(|rig| {
        // Picked up from the server's packet, before any rule has conditions.
        let mut c = to_port_80(rig, 1);
        rig.passes(c.write(Server, "HTTP/1.1 204 No Content\r\n\r\n"));
        rig.passes(c.ack(Client));
        rig.restart();
        rig.policy = with_grant(&rig.policy);
        rig.append("");
        rig.restart();
        rig.drops(c.write(Client, SECRET), Uninspected);
    });
}

#[test]
fn after_a_reset_old_sequence_numbers_carry_no_request() {
    for who in [Client, Server] {
        plain().run(|rig| {
            let mut c = open(rig, 1);
            let again = { c }.write(Client, &SECRET[..PUBLIC.len()]);
            rig.passes(c.write(Client, PUBLIC));
            rig.passes(c.ack(Server));
            rig.passes(c.peek(who, RST));
            let emitted = emit(rig, again);
            assert!(emitted.result.verdict == Drop(Reset) && emitted.reject.is_some());
        });
    }
}

#[test]
fn audit_mode_reports_each_denied_request_and_passes_it() {
    let plan = plain().settings(|settings| settings.enforcement.mode = Mode::Audit);
    plan.run(|rig| {
        let mut c = used(rig, 1);
        let three = emit(rig, c.write(Client, [SECRET, PUBLIC, SECRET].concat()));
        assert_eq!(three.result.verdict, Audit(RequestDenied));
        assert_eq!((three.requests.len(), three.resets.len()), (2, 0));
        assert_eq!(rig.send(c.write(Client, PUBLIC)), TRACKED);
        assert_eq!(rig.send(c.write(Client, SECRET)), Audit(RequestDenied));
        // What cannot be read is reported once.
        assert_eq!(rig.send(c.data(Client, 9)), Audit(UnknownProtocol));
        assert_eq!(rig.send(c.data(Client, 9)), TRACKED);

        let mut c = to_port_80(rig, 2);
        let picked_up = emit(rig, c.write(Client, PUBLIC));
        assert_eq!(
            (picked_up.result.verdict, picked_up.resets.len()),
            (Audit(Uninspected), 0)
        );
        assert_eq!(rig.send(c.write(Client, PUBLIC)), TRACKED);
    });
}
