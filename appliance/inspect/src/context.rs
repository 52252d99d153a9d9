//! What each protocol's reader works with, and the limits that they share.

use picket_policy::Request;

use crate::Refusal;
use crate::pool::{Chain, Lease};

/// The most bytes in a request's head, compressed or not, and in a ClientHello.
pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 2048;
/// Requests with no more headers than this need only a small array on the stack.
pub const USUAL_HEADERS: usize = 32;

pub type Header<'a> = (&'a [u8], &'a [u8]);

/// Says whether a request may pass.
pub type Judge<'a> = dyn FnMut(&Request<'_>) -> bool + 'a;

/// What a reader did with the bytes that it was given. It reads at least one.
#[derive(Clone, Copy)]
pub struct Progress {
    pub read: usize,
    /// How many bytes after those need no reading. They may lie in later segments.
    pub skip: u64,
}

impl Progress {
    pub fn read(read: usize) -> Self {
        Self { read, skip: 0 }
    }
}

/// Collects a head that arrives in pieces.
pub struct Assembly<'a, 'p> {
    pub pool: &'a mut Lease<'p>,
    /// The pieces so far.
    pub pieces: &'a mut Chain,
    /// Has room for [`MAX_HEAD`] bytes.
    pub joined: &'a mut Vec<u8>,
}

impl Assembly<'_, '_> {
    pub fn add(&mut self, piece: &[u8]) -> Result<(), Refusal> {
        self.check_room(piece)?;
        self.pool.append(self.pieces, piece)
    }

    /// The pieces so far, followed by `last`. A head in one piece is not copied.
    pub fn with<'s>(&'s mut self, last: &'s [u8]) -> Result<&'s [u8], Refusal> {
        self.check_room(last)?;
        if self.pieces.is_empty() {
            return Ok(last);
        }
        self.pool.copy(self.pieces, self.joined);
        self.joined.extend_from_slice(last);
        Ok(self.joined)
    }

    pub fn clear(&mut self) {
        self.pool.clear(self.pieces);
    }

    fn check_room(&self, piece: &[u8]) -> Result<(), Refusal> {
        let fits = self.pieces.len() + piece.len() <= MAX_HEAD;
        fits.then_some(()).ok_or(Refusal::TooLarge)
    }
}

/// A header of `N` bytes that may be cut anywhere.
#[derive(Debug)]
pub struct FixedHeader<const N: usize> {
    pub bytes: [u8; N],
    len: u8,
}

impl<const N: usize> Default for FixedHeader<N> {
    fn default() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }
}

impl<const N: usize> FixedHeader<N> {
    /// Takes what is missing from the start of `data`, and returns how much that was.
    pub fn fill(&mut self, data: &[u8]) -> usize {
        let missing = &mut self.bytes[self.len.into()..];
        let taken = missing.len().min(data.len());
        missing[..taken].copy_from_slice(&data[..taken]);
        self.len += taken as u8;
        taken
    }

    pub fn is_complete(&self) -> bool {
        usize::from(self.len) == N
    }

    pub fn restart(&mut self) {
        self.len = 0;
    }
}

/// Fails unless the input has only one reading.
pub fn require(is_unambiguous: bool) -> Result<(), Refusal> {
    is_unambiguous.then_some(()).ok_or(Refusal::Ambiguous)
}

/// Whether `byte` may be in a method or a header's name (RFC 9110, 5.6.2).
pub fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_!#$%&'*+.^`|~".contains(&byte)
}
