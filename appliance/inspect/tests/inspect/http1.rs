//! HTTP/1: what is a request, and when the stream stops being HTTP.

use picket_inspect::MAX_HEAD;
use picket_inspect::Refusal::{self, *};

use crate::http2::Client;
use crate::model::link::Link;

pub const PUBLIC: &[u8] = b"GET /public HTTP/1.1\r\nHost: api\r\n\r\n";
pub const SECRET: &[u8] = b"GET /secret HTTP/1.1\r\nHost: api\r\n\r\n";
const UPGRADE: &[u8] = b"GET /chat HTTP/1.1\r\nUpgrade: websocket\r\n\r\n";
const SWITCHING: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n";

/// Sends `stream` whole and a byte at a time, which must find the same requests and both pass or
/// both fail.
pub fn read(stream: &[u8]) -> Result<Vec<String>, Refusal> {
    let [whole, cut] = [usize::MAX, 1].map(|size| {
        let mut link = Link::open();
        let mut pieces = stream.chunks(size);
        let outcome = pieces.try_for_each(|piece| link.send(piece).and(link.answer(b"")));
        let judged = std::mem::take(&mut link.judged);
        link.finish();
        outcome.map(|()| judged)
    });
    assert_eq!(whole.as_ref().ok(), cut.as_ref().ok());
    whole
}

#[test]
fn requests_are_found_between_bodies_and_empty_lines() {
    let stream = "\r\nGET /a?token=1 HTTP/1.0\r\n\r\n\r\n\
        POST /b HTTP/1.1\r\nContent-Length: 24\r\ncontent-length: 24\r\n\r\nGET /secret HTTP/1.1\r\n\r\n\
        PUT /c HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n\
        018;note=\"x\"\r\nGET /secret HTTP/1.1\r\n\r\n\r\n0\r\nDigest: 1\r\n\r\n\
        OPTIONS * HTTP/1.1\r\nHost: api\r\n\r\n\
        GET HTTP://one:80?q=/x HTTP/1.1\r\nHost: two\r\n\r\n\
        CONNECT db:5432 HTTP/1.1\r\n\r\n";
    let expected = [
        "GET /a",
        "POST /b",
        "PUT /c",
        "OPTIONS * api",
        "GET / one:80",
        "GET / two",
        "CONNECT  db:5432",
    ];
    assert_eq!(read(stream.as_bytes()).unwrap(), expected);
    assert_eq!(read(&[stream.as_bytes(), SECRET].concat()), Err(Denied));
}

#[test]
fn whatever_has_two_readings_is_refused() {
    let chunked = |body| format!("Transfer-Encoding: chunked\r\n\r\n{body}");
    for rest in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n",
        "Content-Length: 5\r\nContent-Length: 6\r\n\r\n",
        "Content-Length: 5, 5\r\n\r\n",
        "Content-Length: +5\r\n\r\n",
        "Content-Length: 18446744073709551621\r\n\r\n",
        "Content-Length : 5\r\n\r\n",
        "Transfer-Encoding: gzip, chunked\r\n\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
        "A: b\r\n c\r\n\r\n",
        "A: b\r\n \r\n",
        "A: b\n\n",
        "A: b\rc",
        "A: \0\r\n\r\n",
        "Host: a\r\nHost: b\r\n\r\n",
        "Host: a@b\r\n\r\n",
        &chunked("5\n"),
        &chunked("5 \r\n"),
        &chunked("0x5\r\n"),
        &chunked("5;a\n"),
        &chunked("10000000000000005\r\n"),
        &chunked("1\r\nab\r\n"),
        &chunked("0\r\nGET /secret HTTP/1.1\r\n"),
    ] {
        let request = format!("POST / HTTP/1.1\r\n{rest}");
        assert_eq!(read(request.as_bytes()), Err(Ambiguous), "{rest:?}");
    }
    for request in [
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET /a#/b HTTP/1.1\r\n\r\n",
        "GET a HTTP/1.1\r\n\r\n",
        "head / HTTP/1.1\r\n\r\n",
        "GET http://user@host/ HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\n",
    ] {
        assert_eq!(read(request.as_bytes()), Err(Ambiguous), "{request:?}");
    }
}

#[test]
fn other_protocols_are_refused_by_their_first_line() {
    for start in [
        &b"SSH-2.0-OpenSSH_9\r\n"[..],
        b"GET /secret\r\n",
        b"\0\0\0\x08",
    ] {
        assert_eq!(read(start), Err(UnknownProtocol), "{start:?}");
    }
}

#[test]
fn a_head_may_have_64_kib_and_2048_headers() {
    let send = |headers: String| {
        let (mut link, head) = (Link::open(), format!("GET / HTTP/1.1\r\n{headers}\r\n"));
        (head.as_bytes().chunks(1448)).try_for_each(|piece| link.send(piece))
    };
    let of_len = |len: usize| format!("A: {}\r\n", "b".repeat(len - 23));
    assert_eq!(send(of_len(MAX_HEAD)), Ok(()));
    assert_eq!(send(of_len(MAX_HEAD + 1)), Err(TooLarge));
    assert_eq!(send("A: b\r\n".repeat(2048)), Ok(()));
    assert_eq!(send("A: b\r\n".repeat(2049)), Err(TooLarge));
}

/// What becomes of a denied request after `requests` got `responses`.
fn secret_after(requests: &[&[u8]], responses: &[&[u8]]) -> Result<(), Refusal> {
    let [whole, cut] = [usize::MAX, 1].map(|size| {
        let mut link = Link::open();
        link.send(&requests.concat()).unwrap();
        for piece in responses.iter().flat_map(|it| it.chunks(size)) {
            link.answer(piece).unwrap();
        }
        link.send(SECRET)
    });
    assert_eq!(whole, cut);
    whole
}

#[test]
fn a_stream_is_opaque_only_once_the_server_agrees_to_that_very_request() {
    let (connect, head) = (b"CONNECT db:1 HTTP/1.1\r\n\r\n", b"HEAD / HTTP/1.1\r\n\r\n");
    let echo = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
        SWITCHING.len()
    );
    let (echo, refused) = (
        echo.as_bytes(),
        b"HTTP/1.1 400 No\r\nContent-Length: 0\r\n\r\n",
    );
    let chunked = b"HTTP/1.1 100 Continue\r\n\r\n\
        HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\n\r\n\r\n0\r\nA: b\r\n\r\n";

    assert_eq!(secret_after(&[UPGRADE], &[SWITCHING]), Ok(()));
    assert_eq!(
        secret_after(&[connect], &[b"HTTP/1.1 200 OK\r\n\r\n"]),
        Ok(())
    );
    let earlier = [echo, SWITCHING, echo, chunked, SWITCHING];
    assert_eq!(
        secret_after(&[PUBLIC, head, PUBLIC, UPGRADE], &earlier),
        Ok(())
    );

    assert_eq!(secret_after(&[UPGRADE], &[]), Err(Denied));
    assert_eq!(secret_after(&[UPGRADE], &[refused]), Err(Denied));
    assert_eq!(secret_after(&[connect], &[refused]), Err(Denied));
    // These servers answer any method, and go on reading requests.
    for answer in [
        &b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"[..],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 204 No Content\r\n\r\n",
    ] {
        assert_eq!(secret_after(&[connect], &[answer]), Err(Denied));
    }
    assert_eq!(secret_after(&[PUBLIC], &[SWITCHING]), Err(Denied));
    assert_eq!(
        secret_after(&[PUBLIC, UPGRADE], &[echo, SWITCHING]),
        Err(Denied)
    );
    assert_eq!(
        secret_after(&[PUBLIC, connect], &[echo, SWITCHING]),
        Err(Denied)
    );
}

#[test]
fn both_ends_wait_for_the_answer_to_an_upgrade() {
    let (mut link, frame) = (Link::open(), b"\x81\x02hi");
    link.send(UPGRADE).unwrap();
    assert_eq!(link.send(frame), Err(Early));
    // The answer is lost on its way to the box.
    link.sent[1] = SWITCHING.len();
    assert_eq!(link.answer(frame), Err(Early));
    link.sent[1] = 0;
    assert_eq!([link.answer(SWITCHING), link.send(frame)], [Ok(()); 2]);
    assert_eq!(link.send_at(1000, frame), Ok(()));
}

#[test]
fn an_upgrade_to_h2c_goes_on_as_http2() {
    let refused = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    let agreed = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n";
    for (answer, path, outcome) in [
        (&agreed[..], "/public", Ok(())),
        (agreed, "/secret", Err(Denied)),
        (refused, "/public", Err(UnknownProtocol)),
    ] {
        let (mut link, mut client) = (Link::open(), Client::new());
        link.send(b"GET / HTTP/1.1\r\nUpgrade: h2c\r\n\r\n")
            .unwrap();
        link.answer(answer).unwrap();
        client.get(path);
        assert_eq!(link.send(&client.bytes), outcome);
    }
}
