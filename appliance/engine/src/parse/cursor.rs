//! A read position in a packet whose bytes may be only partly available.

use crate::DropReason;

/// `bytes.len() <= present <= len` always holds.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    /// The readable bytes. A capture's snap length or a buffer's end may cut them short.
    pub bytes: &'a [u8],
    /// The bytes left in this frame, readable or not.
    present: usize,
    /// The bytes left in the packet, including its later fragments.
    pub len: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], wire_len: usize) -> Self {
        let len = wire_len.max(bytes.len());
        Self {
            bytes,
            present: len,
            len,
        }
    }

    /// Why the next `count` bytes cannot be read.
    #[cold]
    pub fn read_error(self, count: usize) -> DropReason {
        if count > self.len {
            DropReason::Malformed
        } else if count > self.present {
            DropReason::FragmentHeader
        } else {
            DropReason::Truncated
        }
    }

    #[inline(always)]
    pub fn peek<const N: usize>(&self) -> Result<&'a [u8; N], DropReason> {
        self.bytes.first_chunk().ok_or_else(|| self.read_error(N))
    }

    #[inline(always)]
    pub fn take<const N: usize>(&mut self) -> Result<&'a [u8; N], DropReason> {
        let taken = self.peek()?;
        (self.bytes, self.present, self.len) = (&self.bytes[N..], self.present - N, self.len - N);
        Ok(taken)
    }

    /// Skips `count` bytes. They must be in this frame, but need not be readable.
    #[inline(always)]
    pub fn skip(&mut self, count: usize) -> Result<(), DropReason> {
        if count > self.present {
            return Err(self.read_error(count));
        }
        self.bytes = self.bytes.get(count..).unwrap_or_default();
        (self.present, self.len) = (self.present - count, self.len - count);
        Ok(())
    }

    /// Ends the packet where its header says, so that padding is never read as part of it.
    #[inline(always)]
    pub fn limit(&mut self, len: usize) -> Result<(), DropReason> {
        if len > self.len {
            return Err(DropReason::Malformed);
        }
        self.bytes = &self.bytes[..len.min(self.bytes.len())];
        (self.present, self.len) = (self.present.min(len), len);
        Ok(())
    }

    /// Extends the packet to `len` bytes, to include its later fragments.
    pub fn extend_to(&mut self, len: usize) {
        self.len = self.len.max(len);
    }

    /// This cursor's offset in `frame`, which it was made from.
    #[inline(always)]
    pub fn offset_in(&self, frame: &[u8]) -> u16 {
        self.bytes
            .as_ptr()
            .addr()
            .wrapping_sub(frame.as_ptr().addr()) as u16
    }
}

#[inline(always)]
pub fn bytes<const N: usize, const LEN: usize>(header: &[u8; N], at: usize) -> [u8; LEN] {
    *header[at..]
        .first_chunk()
        .expect("the field lies within the header")
}

#[inline(always)]
pub fn be16<const N: usize>(header: &[u8; N], at: usize) -> u16 {
    u16::from_be_bytes(bytes(header, at))
}

#[inline(always)]
pub fn be32<const N: usize>(header: &[u8; N], at: usize) -> u32 {
    u32::from_be_bytes(bytes(header, at))
}
