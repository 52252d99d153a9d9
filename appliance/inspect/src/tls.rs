//! The server name in a ClientHello (RFC 8446, 4.1.2 and 5.1; RFC 6066, 3).
//!
//! The parser crates build a list of the extensions on the heap, and only one is needed here.

use picket_policy::Request;

use crate::Refusal;
use crate::context::{Assembly, FixedHeader, Judge, MAX_HEAD, Progress, require};

/// The type of a handshake record, and so the first byte of a TLS connection.
pub const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const HOST_NAME: &[u8] = &[0];
/// The longest name in the DNS.
const MAX_NAME: usize = 255;

#[derive(Debug, Default)]
pub struct Hello {
    record: FixedHeader<5>,
    /// How much of the current record is unread.
    in_record: usize,
    message: FixedHeader<4>,
}

impl Hello {
    /// Returns true as well once the hello is complete and allowed. `hello` then holds only the
    /// server name, so that it can be judged again.
    pub fn read(
        &mut self,
        data: &[u8],
        hello: &mut Assembly<'_, '_>,
        judge: &mut Judge<'_>,
    ) -> Result<(Progress, bool), Refusal> {
        if self.in_record == 0 {
            let read = self.record.fill(data);
            if self.record.is_complete() {
                self.record.restart();
                let [HANDSHAKE, 3, _, high, low] = self.record.bytes else {
                    return Err(Refusal::UnknownProtocol);
                };
                self.in_record = u16::from_be_bytes([high, low]).into();
                require(self.in_record > 0)?;
            }
            return Ok((Progress::read(read), false));
        }
        let data = &data[..data.len().min(self.in_record)];
        let is_body = self.message.is_complete();
        let read = match is_body {
            true => data.len().min(self.body_len()? - hello.pieces.len()),
            false => self.message.fill(data),
        };
        self.in_record -= read;
        let piece = if is_body { &data[..read] } else { &[] };
        if !self.message.is_complete() || hello.pieces.len() + piece.len() < self.body_len()? {
            return hello.add(piece).map(|()| (Progress::read(read), false));
        }
        let mut kept = [0; MAX_NAME];
        let name = server_name(hello.with(piece)?).ok_or(Refusal::Ambiguous)?;
        let kept = &mut kept[..name.len()];
        kept.copy_from_slice(name);
        judge_name(kept, judge)?;
        hello.clear();
        hello.add(kept).map(|()| (Progress::read(read), true))
    }

    fn body_len(&self) -> Result<usize, Refusal> {
        let [CLIENT_HELLO, a, b, c] = self.message.bytes else {
            return Err(Refusal::UnknownProtocol);
        };
        let len = u32::from_be_bytes([0, a, b, c]) as usize;
        (len <= MAX_HEAD).then_some(len).ok_or(Refusal::TooLarge)
    }
}

/// An empty name stands for none.
pub fn judge_name(name: &[u8], judge: &mut Judge<'_>) -> Result<(), Refusal> {
    let server_name = Some(name).filter(|name| !name.is_empty());
    (judge(&Request::Tls { server_name }).then_some(())).ok_or(Refusal::Denied)
}

/// The name, which is empty if the hello has none. `None` if it is malformed or has two.
fn server_name(mut hello: &[u8]) -> Option<&[u8]> {
    // The version and the random, then the session, the cipher suites and the compression methods.
    hello.split_off(..34)?;
    for width in [1, 2, 1] {
        vector(&mut hello, width)?;
    }
    if hello.is_empty() {
        return Some(&[]);
    }
    let (mut extensions, mut name) = (only_vector(hello)?, &hello[..0]);
    while !extensions.is_empty() {
        let (kind, extension) = (extensions.split_off(..2)?, vector(&mut extensions, 2)?);
        if kind == SERVER_NAME {
            let found = only_vector(only_vector(extension)?.strip_prefix(HOST_NAME)?)?;
            let is_valid =
                (1..=MAX_NAME).contains(&found.len()) && found.iter().all(u8::is_ascii_graphic);
            name = (is_valid && name.is_empty()).then_some(found)?;
        }
    }
    Some(name)
}

/// Takes a length of `width` bytes from `rest`, and then that many bytes.
fn vector<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let len = (rest.split_off(..width)?.iter()).fold(0, |len, byte| len << 8 | usize::from(*byte));
    rest.split_off(..len)
}

/// The vector, with a length of two bytes, that is all of `bytes`.
fn only_vector(mut bytes: &[u8]) -> Option<&[u8]> {
    vector(&mut bytes, 2).filter(|_| bytes.is_empty())
}
