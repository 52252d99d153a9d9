//! The framing of a request's chunked body (RFC 9112, 7.1). It needs no buffer.

use crate::Refusal;
use crate::context::{Progress, is_token};

/// No client sends a larger chunk, and some servers' counters would wrap.
const MAX_CHUNK: u64 = 1 << 48;

/// What the next byte must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chunks {
    FirstDigit,
    Size(u64),
    Extension(u64),
    SizeLf(u64),
    DataCr,
    DataLf,
    TrailerStart,
    TrailerName,
    TrailerValue,
    TrailerLf,
    LastLf,
    Done,
}

impl Chunks {
    /// Reads up to the next chunk's data, or to the end of the body.
    pub fn read(&mut self, data: &[u8]) -> Result<Progress, Refusal> {
        for (read, &byte) in (1..).zip(data) {
            let before = *self;
            *self = before.after(byte).ok_or(Refusal::Ambiguous)?;
            match (before, *self) {
                (Self::SizeLf(skip), Self::DataCr) => return Ok(Progress { read, skip }),
                (_, Self::Done) => return Ok(Progress::read(read)),
                _ => {}
            }
        }
        Ok(Progress::read(data.len()))
    }

    fn after(self, byte: u8) -> Option<Self> {
        let digit = || char::from(byte).to_digit(16).map(u64::from);
        let is_text = byte == b'\t' || !byte.is_ascii_control();
        Some(match (self, byte) {
            (Self::FirstDigit, _) => Self::Size(digit()?),
            (Self::Size(size) | Self::Extension(size), b'\r') => Self::SizeLf(size),
            (Self::Size(size), b';') => Self::Extension(size),
            (Self::Size(size), _) if size < MAX_CHUNK / 16 => Self::Size(size * 16 + digit()?),
            (Self::Extension(_) | Self::TrailerValue, _) if is_text => self,
            (Self::SizeLf(0) | Self::TrailerLf, b'\n') => Self::TrailerStart,
            (Self::SizeLf(_), b'\n') => Self::DataCr,
            (Self::DataCr, b'\r') => Self::DataLf,
            (Self::DataLf, b'\n') => Self::FirstDigit,
            (Self::TrailerStart, b'\r') => Self::LastLf,
            (Self::TrailerStart | Self::TrailerName, _) if is_token(byte) => Self::TrailerName,
            (Self::TrailerName, b':') => Self::TrailerValue,
            (Self::TrailerValue, b'\r') => Self::TrailerLf,
            (Self::LastLf, b'\n') => Self::Done,
            _ => return None,
        })
    }
}
