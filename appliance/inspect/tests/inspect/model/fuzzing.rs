//! The bodies of the fuzz targets. Each takes any bytes, and panics only if the stream does, leaks a
//! buffer, or lets the server have a denied request.

use picket_inspect::Refusal;

use super::link::Link;
use super::server::PREFACE;

/// Bytes from 0xf0 up stand for these, since a fuzzer would take long to find them.
const HTTP1_WORDS: [&[u8]; 12] = [
    b"GET /public HTTP/1.1\r\n",
    b"GET /secret HTTP/1.1\r\n",
    b"POST /public HTTP/1.1\r\n",
    b"HEAD /public HTTP/1.0\r\n",
    b"Content-Length: ",
    b"Transfer-Encoding: chunked",
    b"Upgrade: h2c",
    b"Host: ",
    b"\r\n",
    b"\r\n\r\n",
    b"/secret",
    b"0\r\n\r\n",
];
const HTTP2_WORDS: [&[u8]; 6] = [
    b"\0\0\x0b\x01\x04\0\0\0\x01\x82\x86\x44\x07/public",
    b"\0\0\x0b\x01\x04\0\0\0\x03\x82\x86\x44\x07/secret",
    b"\0\0\x03\x01\x04\0\0\0\x05\x82\x86\xbe",
    b"\0\0\x01\x01\0\0\0\0\x07\x82",
    b"\0\0\x09\x09\x04\0\0\0\x07\x04\x07/secret",
    b"\0\0\x04\0\0\0\0\0\x01",
];
const TLS_WORDS: [&[u8]; 3] = [
    b"\x16\x03\x01\0\x46\x01\0\0\x42\x03\x03................................\0\0\x02\x13\x01\x01\0\
      \0\x17\0\x0d\0\x04\0\x02\x04\x03",
    b"\0\0\0\x0b\0\x09\0\0\x06public",
    b"\0\0\0\x0b\0\x09\0\0\x06secret",
];
const RESPONSE_WORDS: [&[u8]; 6] = [
    b"HTTP/1.1 200 OK\r\n",
    b"HTTP/1.1 100 Continue\r\n\r\n",
    b"HTTP/1.1 101 Switching Protocols\r\n",
    b"Content-Length: ",
    b"Transfer-Encoding: chunked\r\n",
    b"\r\n",
];

pub fn http1(input: &[u8]) {
    in_pieces(input, b"", &HTTP1_WORDS);
}

pub fn http2(input: &[u8]) {
    in_pieces(input, PREFACE, &HTTP2_WORDS);
}

pub fn tls(input: &[u8]) {
    in_pieces(input, b"", &TLS_WORDS);
}

/// No answer to requests that ask for no upgrade may end the inspection.
pub fn responses(input: &[u8]) {
    let Some((size, rest)) = input.split_first() else {
        return;
    };
    let mut link = Link::open();
    let requests = b"GET / HTTP/1.1\r\n\r\nHEAD / HTTP/1.1\r\n\r\n".repeat(3);
    assert_eq!(link.send(&requests), Ok(()));
    for piece in expand(rest, &RESPONSE_WORDS).chunks(usize::from(*size) + 1) {
        assert_eq!(link.answer(piece), Ok(()));
    }
    assert_eq!(
        link.send(b"GET /secret HTTP/1.1\r\n\r\n"),
        Err(Refusal::Denied)
    );
    link.finish();
}

/// A word's byte stands for itself after 0xff.
fn expand(mut input: &[u8], words: &[&[u8]]) -> Vec<u8> {
    let mut stream = Vec::new();
    while let Some(&byte) = input.split_off_first() {
        match words.get(usize::from(byte.wrapping_sub(0xf0))) {
            Some(word) => stream.extend_from_slice(word),
            None if byte == 0xff => stream.push(*input.split_off_first().unwrap_or(&byte)),
            None => stream.push(byte),
        }
    }
    stream
}

/// The first byte gives the size of the segments. How a stream is cut must not change which
/// requests are found in it.
fn in_pieces(input: &[u8], start: &[u8], words: &[&[u8]]) {
    let Some((size, rest)) = input.split_first() else {
        return;
    };
    let stream = [start, &expand(rest, words)].concat();
    let judged = [usize::from(*size) + 1, usize::MAX].map(|size| {
        let mut link = Link::open();
        let outcome = stream.chunks(size).try_for_each(|piece| {
            link.send(piece)?;
            assert_eq!(link.send_at(link.sent[0] - piece.len(), piece), Ok(()));
            link.answer(b"")
        });
        let judged = std::mem::take(&mut link.judged);
        link.finish();
        // The limit on HPACK's expansion is for each segment, and so is the wait for an upgrade.
        (!matches!(outcome, Err(Refusal::TooLarge | Refusal::Early))).then_some(judged)
    });
    if let [Some(cut), Some(whole)] = judged {
        assert_eq!(cut, whole);
    }
}
