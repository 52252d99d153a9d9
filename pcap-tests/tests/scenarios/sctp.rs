use Chunk::*;

use crate::prelude::*;

/// The tags that the client and the server put on their packets.
const TAGS: [u32; 2] = [0x5e, 0xc1];

type Sender = fn(&Rig, u32, &[Chunk]) -> Ip;

fn client(rig: &Rig, tag: u32, chunks: &[Chunk]) -> Ip {
    Ip::sctp(rig.at(WEB, 40_000), rig.at(DB, 443), tag, chunks)
}

fn server(rig: &Rig, tag: u32, chunks: &[Chunk]) -> Ip {
    Ip::sctp(rig.at(DB, 443), rig.at(WEB, 40_000), tag, chunks)
}

#[track_caller]
fn associate(rig: &mut Rig, tags: [u32; 2]) {
    rig.all_pass([
        client(rig, 0, &[Init(tags[1])]),
        server(rig, tags[1], &[InitAck(tags[0])]),
        client(rig, tags[0], &[CookieEcho, Data(5)]),
        server(rig, tags[1], &[CookieAck, Sack]),
    ]);
}

#[test]
fn association_passes_idles_and_shuts_down() {
    everywhere(|rig| {
        associate(rig, TAGS);
        rig.wait(2 * HOUR);
        rig.all_pass([
            server(rig, TAGS[1], &[Data(101)]),
            client(rig, TAGS[0], &[Sack, Shutdown]),
            server(rig, TAGS[1], &[ShutdownAck]),
            client(rig, TAGS[0], &[ShutdownComplete]),
        ]);
        rig.wait(20);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn wrong_tag_is_dropped_and_ends_nothing() {
    everywhere(|rig| {
        associate(rig, TAGS);
        for chunk in [Data(1), Abort, ShutdownComplete] {
            for tag in [0, 7, TAGS[0]] {
                rig.drops(server(rig, tag, &[chunk]), DropReason::SctpTag);
            }
        }
        rig.drops(server(rig, TAGS[1], &[ReflectedAbort]), DropReason::SctpTag);
        rig.drops(client(rig, TAGS[0], &[Init(9)]), DropReason::SctpTag);
        rig.wait(HOUR);
        rig.passes(server(rig, TAGS[1], &[Data(1)]));
    });
}

#[test]
fn abort_ends_the_association_with_either_tag() {
    for (tag, abort) in [(TAGS[1], Abort), (TAGS[0], ReflectedAbort)] {
        everywhere(|rig| {
            associate(rig, TAGS);
            rig.passes(server(rig, tag, &[abort]));
            rig.wait(20);
            assert_eq!(rig.flows(), 0);
        });
    }
}

#[test]
fn only_the_client_may_open() {
    everywhere(|rig| {
        rig.drops(server(rig, 0, &[Init(9)]), DropReason::Policy);
        rig.drops(client(rig, 7, &[Data(1)]), DropReason::NoFlow);
        associate(rig, TAGS);
        rig.drops(server(rig, 0, &[Init(9)]), DropReason::Policy);
        rig.drops(client(rig, 9, &[InitAck(8)]), DropReason::SctpTag);
    });
}

#[test]
fn restarted_client_gets_new_tags() {
    everywhere(|rig| {
        associate(rig, TAGS);
        associate(rig, [1, 2]);
        rig.wait(HOUR);
        rig.all_pass([server(rig, 2, &[Data(1)]), client(rig, 1, &[Sack])]);
    });
}

#[test]
fn heartbeat_opens_another_path() {
    everywhere(|rig| {
        assert_eq!(rig.send(client(rig, TAGS[0], &[Heartbeat])), NEW);
        rig.passes(server(rig, TAGS[1], &[HeartbeatAck]));
        rig.passes(client(rig, TAGS[0], &[Data(1)]));
        rig.drops(server(rig, 7, &[Sack]), DropReason::SctpTag);
    });
}

#[test]
fn path_learns_new_tags_from_a_heartbeat_and_its_answer() {
    let orders: [[Sender; 2]; 2] = [[client, server], [server, client]];
    for [first, second] in orders {
        everywhere(|rig| {
            associate(rig, TAGS);
            assert_eq!(rig.send(first(rig, 1, &[Heartbeat])), TRACKED);
            rig.drops(first(rig, 1, &[Data(1)]), DropReason::SctpTag);
            rig.passes(second(rig, 2, &[HeartbeatAck]));
            rig.wait(HOUR);
            rig.all_pass([first(rig, 1, &[Data(1)]), second(rig, 2, &[Sack])]);
        });
    }
}

#[test]
fn blind_heartbeat_changes_nothing() {
    everywhere(|rig| {
        associate(rig, TAGS);
        rig.drops(server(rig, 7, &[HeartbeatAck]), DropReason::SctpTag);
        rig.passes(client(rig, 7, &[Heartbeat]));
        rig.drops(client(rig, 7, &[HeartbeatAck]), DropReason::SctpTag);
        rig.all_pass([
            server(rig, TAGS[1], &[HeartbeatAck]),
            server(rig, 7, &[ReflectedAbort]),
        ]);
        rig.drops(client(rig, 7, &[Abort]), DropReason::SctpTag);
        rig.wait(HOUR);
        rig.passes(client(rig, TAGS[0], &[Data(1)]));
    });
}

#[test]
fn restarted_server_opens_an_association_in_its_own_direction() {
    Plan::default().with(DB_MAY_OPEN).run(|rig| {
        associate(rig, TAGS);
        rig.all_pass([
            server(rig, 0, &[Init(1)]),
            client(rig, 1, &[InitAck(2)]),
            server(rig, 2, &[CookieEcho]),
            client(rig, 1, &[CookieAck]),
        ]);
        rig.edit("sctp/443", "sctp/444");
        rig.wait(HOUR);
        rig.all_pass([client(rig, 1, &[Data(1)]), server(rig, 2, &[Sack])]);
        rig.edit(DB_MAY_OPEN, "");
        rig.drops(server(rig, 2, &[Data(1)]), DropReason::Revoked);
    });
}

#[test]
fn servers_init_alone_leaves_the_association_as_the_clients() {
    Plan::default().with(DB_MAY_OPEN).run(|rig| {
        associate(rig, TAGS);
        rig.all_pass([server(rig, 0, &[Init(1)]), client(rig, TAGS[0], &[Data(1)])]);
        rig.edit("sctp/443", "sctp/444");
        rig.drops(server(rig, TAGS[1], &[Sack]), DropReason::Revoked);
    });
}

#[test]
fn init_against_an_unanswered_heartbeat_is_judged() {
    everywhere(|rig| {
        rig.passes(client(rig, TAGS[0], &[Heartbeat]));
        rig.drops(server(rig, 0, &[Init(9)]), DropReason::Policy);
    });
}

#[test]
fn init_travels_alone_and_offers_a_tag() {
    everywhere(|rig| {
        for chunks in [&[Init(0)][..], &[Init(1), Data(1)], &[Sack, Init(1)], &[]] {
            rig.drops(client(rig, 0, chunks), DropReason::Malformed);
        }
    });
}
