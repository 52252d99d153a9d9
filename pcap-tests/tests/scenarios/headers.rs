//! VLAN tags, IPv4 options, IPv6 extension headers, and frames that are cut short.

use pcap_tests::frames::tagged;

use crate::prelude::*;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const DESTINATION_OPTIONS: u8 = 60;

#[test]
fn vlan_ids_are_part_of_a_flow_and_priorities_are_not() {
    Plan::plain().run(|rig| {
        let [request, reply] = rig.datagrams(10).map(|packet| packet.frame());
        assert_eq!(rig.send_frame(EAST, tagged(&request, &[200, 100])), NEW);
        for other in [&[][..], &[100], &[200], &[100, 200], &[201, 100]] {
            assert_eq!(
                rig.send_frame(WEST, tagged(&reply, other)),
                Drop(DropReason::Policy)
            );
        }
        let urgent = tagged(&reply, &[0xe000 | 200, 100]);
        assert_eq!(rig.send_frame(WEST, urgent), TRACKED);

        assert_eq!(rig.send_frame(EAST, tagged(&request, &[0xa000])), NEW);
        assert_eq!(rig.send_frame(WEST, reply), TRACKED);
        assert_eq!(
            rig.send_frame(EAST, tagged(&request, &[1, 2, 3])),
            Drop(DropReason::TooDeep)
        );
    });
}

#[test]
fn ipv4_options_are_passed_over_unless_they_route() {
    Plan::default().v4().run(|rig| {
        for (options, expected) in [
            (vec![1, 7, 7, 4, 0, 0, 0, 0], NEW),
            (vec![148, 4, 0, 0], TRACKED),
            (
                vec![1, 131, 7, 4, 10, 2, 0, 21],
                Drop(DropReason::SourceRouted),
            ),
            (
                vec![137, 7, 4, 10, 2, 0, 21, 0],
                Drop(DropReason::SourceRouted),
            ),
            (vec![7, 9, 4, 0], Drop(DropReason::Malformed)),
            (vec![7, 0, 0, 0], Drop(DropReason::Malformed)),
        ] {
            let [mut packet, _] = rig.datagrams(10);
            packet.options = options;
            assert_eq!(rig.send(packet), expected);
        }
    });
}

#[test]
fn extension_headers_hide_no_port() {
    Plan::default().v6().run(|rig| {
        for (port, expected) in [(443, NEW), (22, Drop(DropReason::Policy))] {
            let packet = Ip::udp(rig.at(WEB, 1), rig.at(DB, port), 10)
                .extension(AUTHENTICATION, &[0; 22])
                .extension(FRAGMENT, &[0; 6])
                .extension(ROUTING, &[0; 22])
                .extension(DESTINATION_OPTIONS, &[0; 14])
                .extension(HOP_BY_HOP, &[0; 6]);
            assert_eq!(rig.send(packet), expected);
        }
    });
}

#[test]
fn extension_headers_are_capped_and_checked() {
    Plan::default().v6().run(|rig| {
        let [packet, _] = rig.datagrams(100);
        let behind = |kinds: &[u8]| {
            (kinds.iter()).rfold(packet.clone(), |packet, kind| {
                packet.extension(*kind, &[0; 6])
            })
        };
        rig.passes(behind(&[DESTINATION_OPTIONS; 8]));
        rig.drops(behind(&[DESTINATION_OPTIONS; 9]), DropReason::TooDeep);
        rig.drops(
            behind(&[DESTINATION_OPTIONS, HOP_BY_HOP]),
            DropReason::Malformed,
        );
        rig.drops(behind(&[FRAGMENT, FRAGMENT]), DropReason::Malformed);
        let one_hop_left = packet.clone().extension(ROUTING, &[4, 1, 0, 0, 0, 0]);
        rig.drops(one_hop_left, DropReason::SourceRouted);

        let chain = behind(&[DESTINATION_OPTIONS; 2]);
        assert_eq!(rig.verdicts(chain.fragments(1, 64)), [Some(TRACKED); 2]);
        let split = [chain.fragment(2, 0..16), chain.fragment(2, 16..124)];
        assert_eq!(
            rig.verdicts(split),
            [Some(Drop(DropReason::FragmentHeader)); 2]
        );
    });
}

#[test]
fn frame_shorter_than_its_headers_say_is_malformed() {
    everywhere(|rig| {
        let frame = rig.wrap(EAST, &rig.connection().syn().into());
        for len in 0..frame.len() {
            let verdict = rig.send_frame(EAST, frame[..len].to_vec());
            assert_eq!(verdict, Drop(DropReason::Malformed), "{len} bytes");
        }
    });
}

#[test]
fn padding_and_checksums_change_nothing() {
    everywhere(|rig| {
        let mut c = rig.connection();
        let mut syn = Ip::from(c.syn());
        syn.payload[16] ^= 0xff;
        let padded = [rig.wrap(EAST, &syn), vec![0xff; 10]].concat();
        assert_eq!(rig.send_frame(EAST, padded), NEW);
        rig.drops(
            c.peek(Server, SYN | ACK).ack_moved(10),
            DropReason::TcpWindow,
        );
        rig.all_pass([c.syn_ack(), c.ack(Client)]);
    });
}

#[test]
fn snap_length_that_reaches_the_tcp_flags_changes_no_verdict() {
    everywhere(|rig| {
        let mut c = rig.connection();
        c.scales = [Some(7); 2];
        let segments = [c.handshake(), c.exchange()].concat();
        for segment in segments
            .into_iter()
            .chain([c.ack(Client).seq_moved(4_000_000)])
        {
            let sides = if segment.from == c.ends[0] {
                [EAST, WEST]
            } else {
                [WEST, EAST]
            };
            let packet = Ip::from(segment);
            let frame = rig.wrap(sides[0], &packet);
            let flags_end = frame.len() - packet.payload.len() + 14;
            let cut = |len: usize| (sides, frame[..len].to_vec(), frame.len());
            let ids = rig.inject_frames([cut(flags_end - 1), cut(flags_end)]);
            assert_eq!(rig.verdict(ids[0]), Some(Drop(DropReason::Truncated)));
            assert!(rig.emitted(ids[1]).result.verdict.forwards());
        }
    });
}

#[test]
fn jumbo_frame_is_judged_by_its_first_buffer() {
    everywhere(|rig| {
        let mut c = rig.established();
        let frame = rig.wrap(EAST, &c.data(Client, 8900).into());
        let id = rig.inject_frames([([EAST, WEST], frame[..1792].to_vec(), frame.len())])[0];
        assert_eq!(rig.verdict(id), Some(TRACKED));
        rig.passes(c.ack(Server));
    });
}
