use crate::prelude::*;

fn held(rig: &Rig) -> u64 {
    rig.count(|counters| &counters.fragments_held)
}

#[test]
fn fragments_pass_in_any_order_on_any_queue() {
    everywhere(|rig| {
        let orders = [
            [0, 1, 2],
            [2, 1, 0],
            [1, 2, 0],
            [2, 0, 1],
            [0, 2, 1],
            [1, 0, 2],
        ];
        let [request, reply] = rig.datagrams(3000);
        for (order, identification) in orders.into_iter().zip(1..) {
            for datagram in [&request, &reply] {
                let pieces = datagram.fragments(identification, 1200);
                let early = [order[0], order[1]].map(|at| rig.inject(&pieces[at]));
                assert_eq!((rig.verdict(early[0]), held(rig)), (None, 2));
                let last = rig.send(&pieces[order[2]]);
                assert!(last.forwards());
                assert_eq!(early.map(|id| rig.verdict(id)), [Some(last); 2]);
            }
        }
        assert_eq!((held(rig), rig.flows()), (0, 1));
    });
}

#[test]
fn fragments_of_a_denied_datagram_get_its_verdict() {
    everywhere(|rig| {
        let pieces = rig.datagrams(3000)[1].fragments(1, 1200);
        let verdicts = rig.verdicts(pieces.iter().rev());
        assert_eq!(verdicts, [Some(Drop(DropReason::Policy)); 3]);
    });
}

#[test]
fn interleaved_datagrams_stay_apart() {
    everywhere(|rig| {
        let allowed = rig.datagrams(100)[0].fragments(1, 64);
        let denied = Ip::udp(rig.at(WEB, 1), rig.at(DB, 22), 100).fragments(2, 64);
        let verdicts = rig.verdicts([&denied[1], &allowed[0], &allowed[1], &denied[0]]);
        let no = Drop(DropReason::Policy);
        assert_eq!(verdicts, [no, NEW, NEW, no].map(Some));
    });
}

#[test]
fn fragmented_segment_counts_its_whole_length() {
    everywhere(|rig| {
        let mut c = rig.established();
        let pieces = Ip::from(c.data(Client, 3000)).fragments(1, 1200);
        assert_eq!(rig.verdicts(pieces), [Some(TRACKED); 3]);
        rig.passes(c.ack(Server));
    });
}

#[test]
fn largest_ping_passes_in_small_fragments() {
    Plan::plain().run(|rig| {
        let ping = Ip::ping(rig.ip(WEB), rig.ip(DB), 1, 65_507);
        let verdicts = rig.verdicts(ping.fragments(1, 552).iter().rev());
        assert_eq!(verdicts, [Some(NEW); 119]);
    });
}

#[test]
fn tiny_last_fragment_is_never_read_as_a_header() {
    everywhere(|rig| {
        let [web, db] = rig.connection().ends;
        // Its last four bytes look like the ports of a live flow, or like denied ones.
        let ending = |ports: [u16; 2]| [vec![0; 8], ports.map(u16::to_be_bytes).concat()].concat();
        let allowed = Ip::udp_with(web, db, &ending([1, 22])).fragments(1, 16);
        assert_eq!(rig.verdicts(allowed.iter().rev()), [Some(NEW); 2]);
        let denied = Ip::udp_with(web, rig.at(DB, 22), &ending([40_000, 443])).fragments(2, 16);
        let verdicts = rig.verdicts(denied.iter().rev());
        assert_eq!(verdicts, [Some(Drop(DropReason::Policy)); 2]);
    });
}

#[test]
fn incomplete_datagram_is_dropped_after_the_timeout() {
    for piece in 0..2 {
        everywhere(|rig| {
            let id = rig.inject(&rig.datagrams(100)[0].fragments(1, 64)[piece]);
            rig.wait(4);
            assert_eq!(rig.verdict(id), None);
            rig.wait(2);
            assert_eq!(rig.verdict(id), Some(Drop(DropReason::FragmentTimeout)));
            assert_eq!((held(rig), rig.flows()), (0, 0));
        });
    }
}

#[test]
fn overlap_drops_all_that_is_held() {
    everywhere(|rig| {
        let [long, _] = rig.datagrams(100);
        let [short, _] = rig.datagrams(40);
        for pair in [
            [long.fragment(1, 0..32), long.fragment(1, 24..108)],
            [long.fragment(2, 8..16), long.fragment(2, 0..32)],
            // These disagree on where the datagram ends.
            [long.fragment(3, 64..108), short.fragment(3, 32..48)],
            [short.fragment(4, 32..48), long.fragment(4, 48..64)],
        ] {
            assert_eq!(
                rig.verdicts(pair),
                [Some(Drop(DropReason::FragmentOverlap)); 2]
            );
        }
    });
}

#[test]
fn second_copy_cannot_replace_the_fragment_that_is_judged() {
    everywhere(|rig| {
        let allowed = rig.datagrams(100)[0].fragments(1, 64);
        let forged = Ip::udp(rig.at(WEB, 1), rig.at(DB, 22), 100).fragment(1, 0..64);
        let verdicts = rig.verdicts([&allowed[0], &forged, &allowed[1]]);
        assert_eq!(
            verdicts,
            [NEW, Drop(DropReason::FragmentDuplicate), NEW].map(Some)
        );
    });
}

#[test]
fn first_fragment_needs_a_whole_transport_header() {
    everywhere(|rig| {
        let mut c = rig.connection();
        c.scales[0] = Some(7);
        let syn = Ip::from(c.syn().len(40));
        for cut in [8, 16, 24] {
            let pieces = [syn.fragment(1, 0..cut), syn.fragment(1, cut..68)];
            assert_eq!(
                rig.verdicts(pieces),
                [Some(Drop(DropReason::FragmentHeader)); 2]
            );
        }
    });
}

#[test]
fn impossible_fragments_are_malformed() {
    everywhere(|rig| {
        let huge = Ip::new(rig.ip(WEB), rig.ip(DB), 17, vec![0; 66_000]);
        for range in [0..21, 16..16, 65_528..65_600] {
            rig.drops(huge.fragment(1, range), DropReason::Malformed);
        }
    });
}

#[test]
fn flood_of_fragments_is_bounded_and_a_datagram_still_passes() {
    Plan::plain().run(|rig| {
        let [datagram, _] = rig.datagrams(9000);
        // A jumbo frame takes several buffers.
        let orphans = (0..1000).map(|n| datagram.fragment(n, 8..[16, 8000][usize::from(n % 2)]));
        let verdicts = rig.verdicts(orphans);
        assert_eq!(verdicts[0], Some(Drop(DropReason::FragmentLimit)));
        assert!((400..=512).contains(&held(rig)), "{} held", held(rig));
        assert_eq!(rig.verdicts(datagram.fragments(5000, 4800)), [Some(NEW); 2]);
    });
}

#[test]
fn datagram_in_too_many_fragments_is_dropped() {
    Plan::plain().run(|rig| {
        let verdicts = rig.verdicts(rig.datagrams(128 * 8)[0].fragments(1, 8));
        assert_eq!(verdicts[0], Some(Drop(DropReason::FragmentLimit)));
        assert!(!verdicts.iter().flatten().any(|verdict| verdict.forwards()));
    });
}

/// Sends a datagram in fragments of `inner` bytes, each in tunnel fragments of `outer`.
fn through_fragmented_tunnel(
    rig: &mut Rig,
    datagram: &Ip,
    [inner, outer]: [usize; 2],
) -> Vec<Verdict> {
    let (encap, nodes) = (rig.variant.encap, rig.nodes(EAST));
    let mut frames = Vec::new();
    for (piece, identification) in datagram.fragments(9, inner).iter().zip(1..) {
        frames.extend(encap.tunnel(piece, nodes).fragments(identification, outer));
    }
    fastrand::Rng::with_seed(inner as u64).shuffle(&mut frames);
    let inject = |piece: &Ip| rig.inject_frame(EAST, piece.frame());
    let ids: Vec<_> = frames.iter().map(inject).collect();
    let verdict = |id| rig.emitted(id).result.verdict;
    ids.into_iter().map(verdict).collect()
}

#[test]
fn fragmented_tunnel_is_judged_by_what_is_inside_whether_whole_or_in_fragments() {
    for inner in [4000, 1400, 800] {
        Plan::default().encaps(&Encap::TUNNELS).run(|rig| {
            for (port, expected) in [(443, NEW), (22, Drop(DropReason::Policy))] {
                let datagram = Ip::udp(rig.at(WEB, 1), rig.at(DB, port), 3000);
                let verdicts = through_fragmented_tunnel(rig, &datagram, [inner, 512]);
                assert!(verdicts.len() >= 6);
                assert_eq!(verdicts, vec![expected; verdicts.len()]);
            }
        });
    }
}

#[test]
fn first_fragment_of_a_tunnel_needs_the_inner_headers() {
    Plan::default().encaps(&Encap::TUNNELS).run(|rig| {
        let [datagram, _] = rig.datagrams(100);
        let verdicts = through_fragmented_tunnel(rig, &datagram, [4000, 24]);
        assert_eq!(
            verdicts,
            vec![Drop(DropReason::FragmentHeader); verdicts.len()]
        );
    });
}
