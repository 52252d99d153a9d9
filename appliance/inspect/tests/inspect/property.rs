//! Generated streams, whose segments are cut, reordered, repeated, overlapped and lost.

use fastrand::Rng;
use picket_inspect::Refusal;

use crate::http1::SECRET;
use crate::http2::{COMPRESSED, CONTINUATION, Client, DATA, END_HEADERS, HEADERS};
use crate::model::link::{Link, is_secret};
use crate::model::{fuzzing, server};
use crate::tls::hello;

fn on_seeds(default: u64, test: impl Fn(&mut Rng) + std::panic::RefUnwindSafe) {
    let seeds = std::env::var("PICKET_SEEDS").map_or(default, |it| it.parse().unwrap());
    for seed in 0..seeds {
        let result = std::panic::catch_unwind(|| test(&mut Rng::with_seed(seed)));
        assert!(result.is_ok(), "seed {seed}");
    }
}

/// The two words have one length, so that a retransmission can swap them.
fn word(random: &mut Rng, has_secrets: bool) -> &'static str {
    if has_secrets && random.u8(..5) == 0 {
        "secret"
    } else {
        "public"
    }
}

/// Text that would be a denied request if it were not in a body.
fn body(random: &mut Rng) -> Vec<u8> {
    let mut body = SECRET.repeat(random.usize(..4));
    body.resize(body.len() + random.usize(..3) * random.usize(..200), b'\n');
    body
}

fn http1(random: &mut Rng, has_secrets: bool) -> Vec<u8> {
    let mut stream = Vec::new();
    for number in 0..random.usize(1..7) {
        let (gap, word) = ("\r\n".repeat(random.usize(..2)), word(random, has_secrets));
        let filler = "x".repeat(random.usize(..300));
        stream.extend(format!("{gap}POST /{word}/{number}?q HTTP/1.1\r\nA: {filler}\r\n").bytes());
        match random.u8(..3) {
            0 => stream.extend(b"\r\n"),
            1 => {
                let body = body(random);
                stream.extend(format!("Content-Length: {}\r\n\r\n", body.len()).bytes());
                stream.extend(body);
            }
            _ => {
                stream.extend(b"Transfer-Encoding: chunked\r\n\r\n");
                for chunk in body(random).chunks(random.usize(10..120)) {
                    stream.extend(format!("{:x}\r\n", chunk.len()).bytes());
                    stream.extend([chunk, b"\r\n"].concat());
                }
                stream.extend(if random.bool() {
                    &b"0\r\n\r\n"[..]
                } else {
                    b"0;a\r\nB: c\r\n\r\n"
                });
            }
        }
    }
    stream
}

fn http2(random: &mut Rng, has_secrets: bool) -> Vec<u8> {
    let mut client = Client::new();
    for _ in 0..random.usize(1..9) {
        client.stream += 2;
        let mut block = Vec::new();
        if random.u8(..4) == 0 {
            (client
                .encoder
                .update_max_dynamic_size(random.u32(..400), &mut block))
            .unwrap();
        }
        let path = format!("/{}/{}", word(random, has_secrets), random.u8(..3));
        let filler = "x".repeat(random.usize(1..4) * 40);
        let format = [COMPRESSED, COMPRESSED, 0x14, 0x4, 0x8, 0][random.usize(..6)];
        block.extend(client.block(
            &[(":method", "PUT"), (":path", &path), ("a", &filler)],
            format,
        ));

        let (first, rest) = block.split_at(block.len().min(random.usize(..2 * block.len())));
        let (mut payload, mut flags) = (first.to_vec(), 0);
        if random.bool() {
            (payload, flags) = ([&[0; 5], first].concat(), 0x20);
        }
        if random.bool() {
            let padding = random.u8(..9);
            payload = [vec![padding], payload, vec![0; padding.into()]].concat();
            flags |= 0x8;
        }
        if rest.is_empty() && random.bool() {
            client.frame(HEADERS, flags | END_HEADERS, &payload);
        } else {
            client.frame(HEADERS, flags, &payload);
            client.frame(CONTINUATION, END_HEADERS, rest);
        }
        // Data that would be a denied request if it were a frame.
        let mut decoy = Client::new();
        decoy.get("/secret");
        client.frame([DATA, 0x77][random.usize(..2)], 0, &decoy.bytes[33..]);
    }
    client.bytes
}

fn stream(random: &mut Rng, has_secrets: bool) -> Vec<u8> {
    match random.u8(..7) {
        0..3 => http1(random, has_secrets),
        3..6 => http2(random, has_secrets),
        _ => {
            let name = format!("{}.example", word(random, has_secrets));
            [hello(&name, random.usize(1..400)), body(random)].concat()
        }
    }
}

/// Sends pieces of `versions` until the server has all of one or the stream is refused. Only the
/// last version is sure to reach the server when it passes.
fn deliver(link: &mut Link, versions: &[Vec<u8>], random: &mut Rng) -> Result<(), Refusal> {
    let (len, longest) = (versions[0].len(), [8, 60, 1500][random.usize(..3)]);
    link.prefers_last_copy = random.bool();
    for _ in 0..100_000 {
        if link.delivered_len() == len {
            return Ok(());
        }
        let near = [link.delivered_len(), link.sent[0]][random.usize(..2)];
        let at = (near + random.usize(..2) * random.usize(..longest))
            .saturating_sub(random.usize(..2) * random.usize(..longest))
            .min(len - 1);
        let version = random.usize(..versions.len());
        let piece = &versions[version][at..len.min(at + random.usize(1..longest))];
        let outcome = match random.u8(..if version + 1 < versions.len() { 2 } else { 6 }) {
            0 => link.inspect(link.segment(at, piece)),
            _ => link.send_at(at, piece),
        };
        match outcome {
            Ok(()) | Err(Refusal::Early) if random.bool() => link.answer(b"")?,
            Ok(()) | Err(Refusal::Early) => {}
            Err(refusal) => return Err(refusal),
        }
    }
    panic!("the stream is stuck at {}", link.delivered_len());
}

#[test]
fn each_request_is_judged_once_and_an_allowed_stream_arrives_whole() {
    on_seeds(600, |random| {
        let has_secrets = random.bool();
        let (stream, mut link) = (stream(random, has_secrets), Link::open());
        let mut requests = server::requests(&stream);
        assert!(!requests.is_empty());
        let denied = requests.iter().position(|it| is_secret(it));
        requests.truncate(denied.map_or(usize::MAX, |at| at + 1));

        let outcome = deliver(&mut link, std::slice::from_ref(&stream), random);

        assert_eq!(outcome, denied.map_or(Ok(()), |_| Err(Refusal::Denied)));
        assert_eq!(link.judged, requests);
        assert!(stream.starts_with(&link.delivered()));
        link.finish();
    });
}

#[test]
fn no_mix_of_two_versions_gives_the_server_a_denied_request() {
    on_seeds(2000, |random| {
        let honest = stream(random, false);
        let mut hostile = honest.clone();
        let changes: [(&[u8], &[u8]); 7] = [
            (b"public", b"secret"),
            (b"public", b"secret"),
            (b"Content-Length", b"Content-Lengtx"),
            (b"chunked", b"chunkex"),
            (b"xx\r\nC", b"x\n\r\nC"),
            (b"Length: ", b"Length :"),
            (&[0x77, 0], &[HEADERS, END_HEADERS]),
        ];
        for at in 0..hostile.len() {
            for (old, new) in changes {
                if hostile[at..].starts_with(old) && random.u8(..4) == 0 {
                    hostile[at..][..new.len()].copy_from_slice(new);
                }
            }
        }
        if random.bool() {
            hostile[random.usize(..honest.len())] = random.u8(..);
        }
        let mut link = Link::open();
        _ = deliver(&mut link, &[honest, hostile], random);
        link.finish();
    });
}

#[test]
fn the_fuzz_targets_hold_on_seeded_input() {
    on_seeds(1000, |random| {
        let byte = |random: &mut Rng| match random.u8(..8) {
            0 => random.u8(..),
            1 => random.u8(b'0'..=b'9'),
            2..5 => random.u8(0xf0..0xf3),
            _ => random.u8(0xf0..0xfc),
        };
        let mut input: Vec<_> = (0..random.usize(2..24)).map(|_| byte(random)).collect();
        input[0] = random.u8(..40);
        for target in [
            fuzzing::http1,
            fuzzing::http2,
            fuzzing::tls,
            fuzzing::responses,
        ] {
            target(&input);
        }
    });
}
