//! HTTP/2, with header blocks from another HPACK encoder.

use httlib_hpack::Encoder;
use picket_inspect::Refusal::*;

use crate::http1::read;
use crate::model::link::Link;
use crate::model::server::PREFACE;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const CONTINUATION: u8 = 9;
pub const END_HEADERS: u8 = 4;
/// Huffman codes for names and values, and both tables.
pub const COMPRESSED: u8 = 0x17;

pub struct Client {
    pub bytes: Vec<u8>,
    pub encoder: Encoder<'static>,
    pub stream: u32,
}

impl Client {
    pub fn new() -> Self {
        Self {
            bytes: [PREFACE, &[0, 0, 0, 4, 0, 0, 0, 0, 0]].concat(),
            encoder: Encoder::default(),
            stream: 1,
        }
    }

    pub fn frame(&mut self, kind: u8, flags: u8, payload: &[u8]) {
        self.bytes
            .extend(&(payload.len() as u32).to_be_bytes()[1..]);
        self.bytes.extend([kind, flags]);
        self.bytes.extend(self.stream.to_be_bytes());
        self.bytes.extend(payload);
    }

    pub fn block(&mut self, fields: &[(&str, &str)], format: u8) -> Vec<u8> {
        let mut block = Vec::new();
        for (name, value) in fields {
            let field = (name.as_bytes().to_vec(), value.as_bytes().to_vec(), format);
            self.encoder.encode(field, &mut block).unwrap();
        }
        block
    }

    pub fn request(&mut self, fields: &[(&str, &str)]) {
        self.stream += 2;
        let block = self.block(fields, COMPRESSED);
        self.frame(HEADERS, END_HEADERS, &block);
    }

    pub fn get(&mut self, path: &str) {
        self.request(&[(":method", "GET"), (":path", path), (":authority", "api")]);
    }
}

#[test]
fn every_byte_has_its_huffman_code_and_every_static_entry_its_index() {
    let mut client = Client::new();
    let all = (1..=u8::MAX).filter(|byte| !b"\r\n".contains(byte));
    let value: Vec<u8> = [b'x'].into_iter().chain(all).collect();
    let mut block = vec![0x82, 0x84];
    let field = (b"all".to_vec(), value.clone(), COMPRESSED);
    client.encoder.encode(field, &mut block).unwrap();
    // Entry 57 is `transfer-encoding`, which HTTP/2 forbids.
    block.extend((15..=61).filter(|at| *at != 57).map(|at| 0x80 | at));
    client.frame(HEADERS, END_HEADERS, &block);

    let expected = fluke_hpack::Decoder::new().decode(&block).unwrap();
    let (mut link, mut seen) = (Link::open(), Vec::new());
    let segment = link.segment(0, &client.bytes);
    let outcome = (link.stream).client_sends(&segment, &mut link.workspace, &mut |request| {
        if let picket_policy::Request::Http(http) = request {
            seen.extend(http.headers.iter().map(|it| (it.0.to_vec(), it.1.to_vec())));
        }
        true
    });
    assert_eq!(outcome, Ok(()));
    assert_eq!(seen[0].1, value);
    assert_eq!(seen, expected[2..]);
}

#[test]
fn trailers_are_no_request_but_move_the_entries_of_the_table() {
    let mut client = Client::new();
    client.get("/public");
    let trailers = client.block(&[("x-path", "/secret")], COMPRESSED);
    client.frame(HEADERS, END_HEADERS, &trailers);
    client.get("/public");
    assert_eq!(read(&client.bytes).unwrap(), ["GET /public api"; 2]);
    client.get("/secret");
    assert_eq!(read(&client.bytes), Err(Denied));
}

#[test]
fn malformed_requests_and_frames_are_refused() {
    let (get, root) = ((":method", "GET"), (":path", "/"));
    for fields in [
        &[get, root, (":path", "/secret")][..],
        &[get, ("a", "b"), root],
        &[get],
        &[root],
        &[get, (":path", "/ HTTP/1.1")],
        &[get, (":path", "http://api/")],
        &[get, root, (":scheme", "http://api/secret?")],
        &[get, root, ("a", "b\r\nc: d")],
        &[get, root, ("Host", "api")],
        &[get, root, ("transfer-encoding", "chunked")],
    ] {
        let mut client = Client::new();
        client.request(fields);
        assert_eq!(read(&client.bytes), Err(Ambiguous), "{fields:?}");
    }
    let request: &[u8] = &[0x82, 0x84];
    for (frames, refusal) in [
        (&[(CONTINUATION, END_HEADERS, request)][..], Ambiguous),
        (&[(HEADERS, 0, request), (DATA, 0, b"")], Ambiguous),
        (&[(HEADERS, END_HEADERS, request); 2], Ambiguous),
        (&[(HEADERS, END_HEADERS | 0x8, &[3, 0x82, 0x84])], Ambiguous),
        (&[(HEADERS, END_HEADERS, &[0x82, 0x84, 0xbe])], Ambiguous),
        // Huffman padding that is not all ones.
        (
            &[(HEADERS, END_HEADERS, &[0x82, 0x04, 0x81, 0x60])],
            Ambiguous,
        ),
        // A table of a mebibyte.
        (
            &[(HEADERS, END_HEADERS, &[0x3f, 0x80, 0x80, 0x40])],
            TooLarge,
        ),
    ] {
        let mut client = Client::new();
        frames.iter().for_each(|it| client.frame(it.0, it.1, it.2));
        assert_eq!(read(&client.bytes), Err(refusal), "{frames:?}");
    }
}

#[test]
fn a_small_segment_cannot_decode_to_a_great_deal() {
    let large = "x".repeat(4000);
    let send = |copies: usize, requests: usize| {
        let (mut link, mut client) = (Link::open(), Client::new());
        let mut fields = vec![(":method", "GET"), (":path", "/")];
        fields.resize(2 + copies, ("a", &large));
        client.request(&fields[..3]);
        link.send(&std::mem::take(&mut client.bytes)).unwrap();
        (0..requests).for_each(|_| client.request(&fields));
        link.send(&client.bytes)
    };
    assert_eq!(send(16, 1), Ok(()));
    assert_eq!(send(17, 1), Err(TooLarge));
    assert_eq!(send(16, 3), Err(TooLarge));
    // The shortest requests that name a full table.
    assert_eq!(send(1, 700), Ok(()));
}

#[test]
fn a_large_table_survives_many_evictions_in_one_segment() {
    let (mut link, mut client) = (Link::open(), Client::new());
    let mut block = Vec::new();
    (client.encoder.update_max_dynamic_size(60_000, &mut block)).unwrap();
    block.extend([0x82, 0x84]);
    client.frame(HEADERS, END_HEADERS, &block);
    let paths: Vec<_> = (0..40)
        .map(|n| format!("/{n}{}", "a".repeat(5000)))
        .collect();
    let sent = || paths.iter().chain(&paths[32..]);
    sent().for_each(|path| client.get(path));
    assert_eq!(link.send(&client.bytes), Ok(()));
    let expected: Vec<_> = sent().map(|path| format!("GET {path} api")).collect();
    assert!(link.judged[1..] == expected);
}
