//! Recognises a stream's protocol, and follows it from one to the next.

use crate::context::{Assembly, Judge, Progress};
use crate::http1::{Outcome, Requests, Responses, Switch};
use crate::http2::{Decoder, Frames};
use crate::pool::Lease;
use crate::tls::{HANDSHAKE, Hello};
use crate::{Refusal, Segment};

#[derive(Debug, Default)]
pub enum Reader {
    #[default]
    Start,
    Http1(Requests, Responses),
    Http2(Frames),
    Hello(Hello),
    /// After a ClientHello that was allowed.
    Encrypted,
    /// After an upgrade or a `CONNECT` that the server agreed to.
    Tunnel,
}

impl Reader {
    /// Whether nothing more will be read.
    pub fn is_opaque(&self) -> bool {
        matches!(self, Self::Encrypted | Self::Tunnel)
    }

    /// Whether the next byte to be read starts an HTTP/1 request.
    pub fn is_between_requests(&self) -> bool {
        matches!(self, Self::Http1(requests, _) if requests.is_between())
    }

    /// Whether a server could take the end of the stream for the end of a head.
    pub fn is_in_head(&self) -> bool {
        matches!(self, Self::Http1(requests, _) if requests.is_in_head())
    }

    /// Whether `byte` is the first of another protocol, which the server has not agreed to yet.
    pub fn is_ahead_of_switch(&self, byte: u8) -> bool {
        matches!(self, Self::Http1(requests, responses)
            if requests.is_between() && responses.may_switch())
            && !(byte.is_ascii_uppercase() || byte == b'\r')
    }

    /// Reads some of `data`, which is not empty.
    pub fn read(
        &mut self,
        data: &[u8],
        head: &mut Assembly<'_, '_>,
        decoder: &mut Decoder,
        judge: &mut Judge<'_>,
    ) -> Result<Progress, Refusal> {
        match self {
            Self::Start => {
                *self = match data[0] {
                    HANDSHAKE => Self::Hello(Hello::default()),
                    _ => Self::Http1(Requests::default(), Responses::default()),
                };
                self.read(data, head, decoder, judge)
            }
            Self::Http1(requests, responses) => {
                let (progress, outcome) = requests.read(data, head, judge)?;
                match outcome {
                    Outcome::Nothing => {}
                    Outcome::Request(expected) => responses.expect(expected),
                    Outcome::Preface => *self = Self::Http2(Frames::default()),
                }
                Ok(progress)
            }
            Self::Http2(frames) => frames.read(data, head, decoder, judge),
            Self::Hello(hello) => {
                let (progress, is_allowed) = hello.read(data, head, judge)?;
                if is_allowed {
                    *self = Self::Encrypted;
                }
                Ok(progress)
            }
            Self::Encrypted | Self::Tunnel => Ok(Progress::read(data.len())),
        }
    }

    /// Reads a segment from the server, whose first byte had the sequence number `origin`.
    #[inline]
    pub fn read_response(&mut self, segment: &Segment<'_>, origin: u32) -> Result<(), Refusal> {
        if let Self::Http1(requests, responses) = self {
            match responses.read(segment, origin)? {
                Some(Switch::Opaque) => *self = Self::Tunnel,
                Some(Switch::Http2) => requests.may_start_http2 = true,
                None => {}
            }
        }
        Ok(())
    }

    pub fn end_segment(&mut self, decoder: &Decoder, pool: &mut Lease<'_>) -> Result<(), Refusal> {
        match self {
            Self::Http2(frames) => frames.end_segment(decoder, pool),
            _ => Ok(()),
        }
    }

    /// Gives back its buffers, and starts again.
    pub fn release(&mut self, pool: &mut Lease<'_>) {
        if let Self::Http2(frames) = self {
            frames.release(pool);
        }
        *self = Self::Start;
    }
}
