//! The server's half of a connection. It is followed only to learn which request a `101`, or a
//! `200` to `CONNECT`, answers: the same text inside a body agrees to nothing.
//!
//! The server is not judged, so a response that cannot be followed passes. The connection then stays
//! HTTP/1 for good.

use crate::context::Header;
use crate::segment::offset_of;
use crate::{Refusal, Segment};

/// Enough of a line for a status code, a length or a chunk's size.
const LINE_LEN: usize = 40;

/// What a request means for its response.
#[derive(Clone, Copy, Debug)]
pub struct Expected(u8);

impl Expected {
    const NO_BODY: u8 = 1;
    const CONNECT: u8 = 2;
    const UPGRADE: u8 = 4;
    const H2C: u8 = 8;
    const BITS: u32 = 4;

    pub fn of(method: &[u8], headers: &[Header<'_>]) -> Self {
        let mut flags = match method {
            b"HEAD" => Self::NO_BODY,
            b"CONNECT" => Self::CONNECT,
            _ => 0,
        };
        for (name, value) in headers {
            if name.eq_ignore_ascii_case(b"upgrade") {
                flags |= Self::UPGRADE | if names_http2(value) { Self::H2C } else { 0 };
            }
        }
        Self(flags)
    }

    fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }
}

fn names_http2(protocols: &[u8]) -> bool {
    protocols.split(|byte| *byte == b',').any(|protocol| {
        [&b"h2"[..], b"HTTP/2"]
            .iter()
            .any(|name| strip_name(protocol.trim_ascii(), name).is_some())
    })
}

/// What the server has agreed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    Opaque,
    Http2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    StatusLine,
    Headers,
    ChunkSize,
    Trailers,
    Lost,
}

#[derive(Clone, Copy, Debug)]
enum Framing {
    UntilClose,
    Length(u64),
    Chunked,
}

#[derive(Debug)]
pub struct Responses {
    /// The offset of the next byte to read, and of the end of the latest segment.
    next: i64,
    latest: i64,
    /// An [`Expected`] for each unanswered request, the oldest in the lowest bits.
    waiting: u128,
    waiting_len: u8,
    part: Part,
    status: u16,
    framing: Framing,
    names_http2: bool,
    line: [u8; LINE_LEN],
    line_len: u8,
}

impl Default for Responses {
    fn default() -> Self {
        Self {
            next: 0,
            latest: 0,
            waiting: 0,
            waiting_len: 0,
            part: Part::StatusLine,
            status: 0,
            framing: Framing::UntilClose,
            names_http2: false,
            line: [0; LINE_LEN],
            line_len: 0,
        }
    }
}

impl Responses {
    pub fn expect(&mut self, expected: Expected) {
        let shift = u32::from(self.waiting_len) * Expected::BITS;
        match u128::from(expected.0).checked_shl(shift) {
            Some(bits) => {
                (self.waiting, self.waiting_len) = (self.waiting | bits, self.waiting_len + 1)
            }
            None => self.part = Part::Lost,
        }
    }

    /// Whether a request to change protocol is waiting for its answer.
    pub fn may_switch(&self) -> bool {
        const IN_EVERY_REQUEST: u128 = u128::MAX / 0xf;
        let asks = IN_EVERY_REQUEST * u128::from(Expected::CONNECT | Expected::UPGRADE);
        self.waiting & asks != 0 && self.part != Part::Lost
    }

    /// Reads a segment of a stream whose first byte has the sequence number `origin`.
    #[inline]
    pub fn read(&mut self, segment: &Segment<'_>, origin: u32) -> Result<Option<Switch>, Refusal> {
        let start = offset_of(segment.seq, origin, self.latest) + i64::from(segment.is_syn);
        let end = start + i64::from(segment.len);
        self.latest = end;
        if start > self.next && self.may_switch() {
            return Err(Refusal::Early);
        }
        while self.next < end && self.part != Part::Lost {
            let unread = usize::try_from(self.next - start).ok();
            let Some(data @ [_, ..]) = unread.and_then(|at| segment.payload.get(at..)) else {
                self.part = Part::Lost;
                break;
            };
            let line_end = memchr::memchr(b'\n', data);
            let piece = &data[..line_end.map_or(data.len(), |at| at + 1)];
            let room = &mut self.line[self.line_len.into()..];
            let kept = piece.len().min(room.len());
            room[..kept].copy_from_slice(&piece[..kept]);
            self.line_len += kept as u8;
            self.next += piece.len() as i64;
            if line_end.is_some() {
                let mut switch = None;
                self.part = self.end_line(&mut switch).unwrap_or(Part::Lost);
                if switch.is_some() {
                    return Ok(switch);
                }
            }
        }
        Ok(None)
    }

    /// Returns the part that follows the line, if that is known.
    fn end_line(&mut self, switch: &mut Option<Switch>) -> Option<Part> {
        let (line, len) = (self.line, std::mem::take(&mut self.line_len));
        let is_whole = line[..len.into()].ends_with(b"\n");
        let line = line[..len.into()].trim_ascii_end();
        match self.part {
            Part::StatusLine if line.is_empty() => {}
            Part::StatusLine => {
                self.status = decimal(line.strip_prefix(b"HTTP/1.")?.get(2..5)?)? as u16;
                (self.framing, self.names_http2) = (Framing::UntilClose, false);
                return Some(Part::Headers);
            }
            Part::Headers if line.is_empty() => return self.end_head(switch),
            Part::Headers => self.header(line, is_whole)?,
            Part::ChunkSize => {
                let digits = line.split(|byte| !byte.is_ascii_hexdigit()).next()?;
                match u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()? {
                    0 => return Some(Part::Trailers),
                    size => self.next = self.next.checked_add(i64::from(size) + 2)?,
                }
            }
            Part::Trailers if line.is_empty() => return Some(Part::StatusLine),
            Part::Trailers | Part::Lost => {}
        }
        Some(self.part)
    }

    fn header(&mut self, line: &[u8], is_whole: bool) -> Option<()> {
        if let Some(value) = strip_name(line, b"content-length:") {
            let length = decimal(value.trim_ascii()).filter(|_| is_whole)?;
            if !matches!(self.framing, Framing::Chunked) {
                self.framing = Framing::Length(length);
            }
        } else if let Some(value) = strip_name(line, b"transfer-encoding:") {
            let is_chunked = is_whole && value.trim_ascii().eq_ignore_ascii_case(b"chunked");
            self.framing = is_chunked.then_some(Framing::Chunked)?;
        } else if let Some(value) = strip_name(line, b"upgrade:") {
            self.names_http2 |= names_http2(value);
        }
        Some(())
    }

    /// RFC 9112, 6.3.
    fn end_head(&mut self, switch: &mut Option<Switch>) -> Option<Part> {
        if self.status / 100 == 1 && self.status != 101 {
            return Some(Part::StatusLine);
        }
        let request = Expected(self.waiting as u8 & 0xf);
        self.waiting_len = self.waiting_len.checked_sub(1)?;
        self.waiting >>= Expected::BITS;
        match (self.status, self.framing) {
            (101, _) if !request.has(Expected::UPGRADE) => {}
            (101, _) if request.has(Expected::H2C) || self.names_http2 => {
                *switch = Some(Switch::Http2);
            }
            (101, _) => *switch = Some(Switch::Opaque),
            (204 | 304, _) => return Some(Part::StatusLine),
            // An answer with a length is from a server that treats `CONNECT` like any other method,
            // and goes on reading requests (RFC 9110, 9.3.6).
            (200..300, Framing::UntilClose) if request.has(Expected::CONNECT) => {
                *switch = Some(Switch::Opaque);
            }
            _ if request.has(Expected::NO_BODY) => return Some(Part::StatusLine),
            (_, Framing::Length(len)) => {
                self.next = self.next.checked_add_unsigned(len)?;
                return Some(Part::StatusLine);
            }
            (_, Framing::Chunked) => return Some(Part::ChunkSize),
            (_, Framing::UntilClose) => {}
        }
        None
    }
}

/// The rest of `text`, if it starts with `name` in any case.
fn strip_name<'a>(text: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(name.len())?;
    start.eq_ignore_ascii_case(name).then_some(rest)
}

/// A number of up to 18 digits, with no sign or space.
pub fn decimal(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| Some(sum * 10 + u64::from(char::from(*digit).to_digit(10)?));
    (1..=18)
        .contains(&digits.len())
        .then(|| digits.iter().try_fold(0, add))?
}
