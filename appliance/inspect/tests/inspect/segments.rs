//! What TCP lets a client do: gaps, retransmissions, flags and several SYNs.

use picket_inspect::Refusal::*;
use picket_inspect::{Segment, Stream, Workspace};

use crate::http1::{PUBLIC, SECRET};
use crate::model::link::{CLIENT_ISN, Link, SERVER_ISN};

const POST: &[u8] = b"POST / HTTP/1.1\r\nContent-Length: 100\r\n\r\n";

fn after_syn(bytes: usize) -> u32 {
    CLIENT_ISN.wrapping_add(1 + bytes as u32)
}

#[test]
fn a_body_passes_in_any_order_and_what_lies_beyond_a_gap_waits() {
    let (mut link, next) = (Link::open(), POST.len() + 100);
    assert_eq!(link.send_at(POST.len(), &[0; 50]), Err(Early));
    link.send(POST).unwrap();
    assert_eq!(link.send_at(next - 10, &[0; 10]), Ok(()));
    assert_eq!(link.send_at(next + 1, &PUBLIC[1..]), Err(Early));
    assert_eq!(
        link.send_at(next - 5, &[&[0; 5], SECRET].concat()),
        Err(Denied)
    );
}

#[test]
fn a_retransmission_must_be_equal_until_it_is_acknowledged() {
    let mut link = Link::open();
    link.inspect(link.segment(0, PUBLIC)).unwrap();
    link.answer(b"").unwrap();
    assert_eq!(link.send_at(5, b"pub"), Ok(()));
    assert_eq!(link.send_at(5, b"sec"), Err(Changed));

    let mut link = Link::open();
    link.send(PUBLIC).and(link.answer(b"")).unwrap();
    assert_eq!(link.workspace.buffers_used(), 0);
    // A keepalive may carry any byte.
    assert_eq!(link.send_at(PUBLIC.len() - 1, b"?"), Ok(()));
}

#[test]
fn a_client_that_is_far_ahead_of_the_server_waits() {
    let (mut link, batch) = (Link::open(), PUBLIC.repeat(1000));
    let passed = (0..100).take_while(|_| link.send(&batch).is_ok()).count();
    assert_eq!((passed, link.send(&batch)), (7, Err(Early)));
    assert_eq!([link.answer(b""), link.send(&batch)], [Ok(()); 2]);
}

#[test]
fn urgent_data_and_a_fin_within_a_head_are_refused() {
    let mut link = Link::open();
    let urgent = Segment {
        is_urgent: true,
        ..link.segment(0, PUBLIC)
    };
    assert_eq!(link.inspect(urgent), Err(Ambiguous));

    for (sent, at, outcome) in [
        (22, 22, Err(Ambiguous)),
        (35, 22, Err(Ambiguous)),
        (35, 35, Ok(())),
    ] {
        let mut link = Link::open();
        link.inspect(link.segment(0, &PUBLIC[..sent])).unwrap();
        let fin = Segment {
            is_fin: true,
            ..link.segment(at, b"")
        };
        assert_eq!(link.inspect(fin), outcome);
    }
}

#[test]
fn data_in_a_syn_is_judged_and_passes_only_as_whole_requests() {
    assert_eq!(Link::closed(8).syn(CLIENT_ISN, SECRET), Err(Denied));
    for taken in [0, PUBLIC.len()] {
        let mut link = Link::closed(8);
        assert_eq!(link.syn(CLIENT_ISN, POST), Err(Early));
        assert_eq!(link.syn(CLIENT_ISN, &PUBLIC[..30]), Err(Early));
        assert_eq!(link.syn(CLIENT_ISN, PUBLIC), Ok(()));
        assert_eq!(link.syn(CLIENT_ISN, PUBLIC), Ok(()));
        assert_eq!(link.syn(CLIENT_ISN + 1, PUBLIC), Err(Early));
        link.syn_ack(SERVER_ISN, after_syn(taken)).unwrap();
        let refusal = if taken == 0 { Changed } else { Denied };
        assert_eq!(link.send_at(taken, SECRET), Err(refusal));
    }
}

#[test]
fn the_stream_starts_where_the_server_says() {
    let mut link = Link::closed(8);
    link.syn(CLIENT_ISN, b"").unwrap();
    assert_eq!(link.send(PUBLIC), Err(Early));
    // The server takes a second SYN, and would skip the first one's first bytes.
    link.syn(after_syn(POST.len() - 1), b"").unwrap();
    link.syn_ack(SERVER_ISN, after_syn(POST.len())).unwrap();
    assert_eq!(link.send_at(0, &[POST, SECRET].concat()), Err(Early));
    assert_eq!(link.send_at(POST.len(), SECRET), Err(Denied));

    // With SYN cookies it would take either.
    let mut link = Link::open();
    assert_eq!(
        link.syn_ack(SERVER_ISN + 9, after_syn(9)),
        Err(LostPosition)
    );
}

#[test]
fn no_segment_can_move_the_start_before_the_server_has_confirmed_it() {
    let (mut link, request) = (Link::open(), b"XDELETE / HTTP/1.1\r\n\r\n");
    link.inspect(link.segment(0, request)).unwrap();
    assert_eq!(link.send_at(1, &request[1..]), Err(Early));
    for (payload, outcome) in [(&b"A"[..], Err(Early)), (b"", Ok(()))] {
        let before_the_start = Segment {
            seq: CLIENT_ISN,
            ..link.segment(0, payload)
        };
        assert_eq!(link.inspect(before_the_start), outcome);
    }
    link.answer(b"").unwrap();
    assert_eq!(link.send_at(1, &request[1..]), Ok(()));
}

#[test]
fn no_data_passes_once_the_server_may_have_forgotten_the_connection() {
    let used = || {
        let mut link = Link::open();
        link.send(PUBLIC).and(link.answer(b"")).unwrap();
        link
    };
    let mut link = used();
    link.stream.note_reset();
    assert_eq!(link.send_at(0, SECRET), Err(Reset));

    let mut link = used();
    let fin = Segment {
        is_fin: true,
        ..link.segment(PUBLIC.len(), b"")
    };
    link.inspect(fin).unwrap();
    for (is_fin, outcome) in [(false, Ok(())), (true, Err(Early))] {
        let answer = Segment {
            seq: SERVER_ISN + 1,
            ack: Some(after_syn(PUBLIC.len() + 1)),
            is_fin,
            ..Segment::default()
        };
        assert_eq!(
            link.stream.server_sends(&answer, &mut link.workspace),
            Ok(())
        );
        assert_eq!(link.send_at(0, PUBLIC), outcome);
    }
    assert_eq!(link.inspect(fin), Ok(()));

    let mut link = used();
    link.inspect(fin).unwrap();
    assert_eq!(link.send(PUBLIC), Err(Ambiguous));
}

#[test]
fn a_body_cannot_wrap_around_onto_its_head() {
    let mut link = Link::open();
    link.send(b"PUT / HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n")
        .unwrap();
    assert_eq!(link.inspect(link.segment(1 << 29, b"a")), Ok(()));
    assert_eq!(link.inspect(link.segment(1 << 30, b"a")), Err(Early));
}

#[test]
fn a_second_syn_ack_and_a_second_connection_work() {
    let mut link = Link::closed(8);
    link.syn(CLIENT_ISN, b"").unwrap();
    for cookie in [SERVER_ISN, 99] {
        link.syn_ack(cookie, after_syn(0)).unwrap();
    }
    link.send(POST).and(link.answer(b"")).unwrap();
    // The client has restarted, so what follows is no longer a body.
    link.syn(after_syn(POST.len() - 1), b"").unwrap();
    link.syn_ack(SERVER_ISN + 500, after_syn(POST.len()))
        .unwrap();
    link.sent[1] = 500;
    assert_eq!(link.send(SECRET), Err(Denied));
}

#[test]
fn bytes_that_were_not_captured_matter_only_outside_a_body() {
    let mut link = Link::open();
    link.send(POST).unwrap();
    for (len, outcome) in [(100, Ok(())), (101, Err(Truncated))] {
        let cut = Segment {
            len,
            ..link.segment(POST.len(), &[0; 10])
        };
        assert_eq!(link.inspect(cut), outcome);
    }
}

#[test]
fn slow_heads_from_one_account_leave_buffers_for_another() {
    let mut link = Link::closed(0);
    link.workspace = Workspace::new(200, 2, 80);
    let mut fill = |account| {
        let outcomes = (0..200).map(|_| {
            link.stream = Stream::new(CLIENT_ISN, account);
            link.syn_ack(SERVER_ISN, after_syn(0)).unwrap();
            link.send_at(0, b"GET /")
        });
        let outcomes: Vec<_> = outcomes.collect();
        assert_eq!(outcomes.last(), Some(&Err(NoBuffers)));
        outcomes.iter().filter(|it| it.is_ok()).count()
    };
    // Each has a buffer for its head, and one for what is unacknowledged.
    assert_eq!([fill(0), fill(1)], [80, 16]);
}
