//! A handle that owns one Ethernet frame in the UMEM.
//!
//! A frame is one buffer, or a chain of them if it is long. Its buffers cannot leak: sending the
//! frame or releasing it to a pool passes them on, and dropping it frees them, more slowly.

use std::{mem, ptr, slice};

use crate::Umem;
use crate::umem::Piece;

/// The two Ethernet addresses, which a VLAN tag follows.
const ADDRESSES: usize = 12;
const TAG: u16 = 4;

pub struct Frame<'u> {
    umem: &'u Umem,
    offset: u32,
    len: u16,
    /// The length of all pieces together. No piece after the first is empty, so this also tells
    /// where the chain ends.
    wire_len: u16,
}

impl<'u> Frame<'u> {
    /// # Safety
    ///
    /// `first` must lie within one buffer of `umem`, which the caller owns and gives up.
    #[inline]
    pub(crate) unsafe fn new(umem: &'u Umem, first: Piece) -> Self {
        Self {
            umem,
            offset: first.offset,
            len: first.len,
            wire_len: first.len,
        }
    }

    /// Appends `piece`, or frees it if the frame would pass 65,535 bytes. Such a frame is past any
    /// MTU, so no port will send what is left of it.
    ///
    /// # Safety
    ///
    /// As for [`Frame::new`].
    pub(crate) unsafe fn append(&mut self, piece: Piece) {
        match self.wire_len.checked_add(piece.len) {
            Some(wire_len) if piece.len > 0 => {
                let last = self.pieces().last().map_or(self.offset, |last| last.offset);
                self.umem.link(last, piece);
                self.wire_len = wire_len;
            }
            _ => self.umem.put_single(piece.offset),
        }
    }

    /// The first buffer's bytes: the whole frame, or well over a thousand bytes of a long one.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range is within a buffer that this frame alone owns.
        unsafe { slice::from_raw_parts(self.umem.address(self.offset), self.len.into()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.umem.address(self.offset), self.len.into()) }
    }

    /// The length of the whole frame.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.wire_len.into()
    }

    /// Copies the whole frame to the start of `out`, if it fits.
    pub fn copy_to<'a>(&self, out: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let out = out.get_mut(..self.wire_len())?;
        let mut at = 0;
        for Piece { offset, len } in self.pieces() {
            // SAFETY: the range is within a buffer that this frame alone owns.
            let piece = unsafe { slice::from_raw_parts(self.umem.address(offset), len.into()) };
            out[at..][..piece.len()].copy_from_slice(piece);
            at += piece.len();
        }
        Some(out)
    }

    /// Removes the four bytes of the outermost VLAN tag, unless the frame is too short to have one.
    #[inline]
    pub fn pop_tag(&mut self) {
        if let Some(start) = self.bytes_mut().get_mut(..=ADDRESSES + usize::from(TAG)) {
            start.copy_within(..ADDRESSES, TAG.into());
            self.offset += u32::from(TAG);
            self.len -= TAG;
            self.wire_len -= TAG;
        }
    }

    /// Inserts a VLAN tag, using the buffer's headroom. Returns false if there is no room.
    #[inline]
    #[must_use]
    pub fn push_tag(&mut self, tag: [u8; 4]) -> bool {
        let headroom = (self.offset - self.umem.buffer_of(self.offset)) as usize;
        let fits = headroom >= size_of::<u64>() + tag.len()
            && usize::from(self.len) >= ADDRESSES
            && self.wire_len <= u16::MAX - TAG;
        if fits {
            self.offset -= u32::from(TAG);
            self.len += TAG;
            self.wire_len += TAG;
            let start = &mut self.bytes_mut()[..ADDRESSES + tag.len()];
            start.copy_within(tag.len().., 0);
            start[ADDRESSES..].copy_from_slice(&tag);
        }
        fits
    }

    /// The number that [`Frame::set_note`] stored. It is arbitrary if none was stored.
    #[inline]
    pub fn note(&self) -> u64 {
        // SAFETY: see `note_address`.
        unsafe { self.note_address().read() }
    }

    /// Keeps a number with the frame, in its buffer's headroom, so that the handle stays small.
    #[inline]
    pub fn set_note(&mut self, note: u64) {
        // SAFETY: see `note_address`; `self` is borrowed exclusively.
        unsafe { self.note_address().write(note) }
    }

    /// The start of the first buffer, which is aligned, initialised, and this frame's alone.
    #[inline]
    fn note_address(&self) -> *mut u64 {
        self.umem.address(self.umem.buffer_of(self.offset)).cast()
    }

    /// The number of buffers that it occupies.
    #[inline]
    pub fn buffers(&self) -> usize {
        self.pieces().count()
    }

    /// `None` if the frame is a chain.
    #[inline]
    pub(crate) fn only_piece(&self) -> Option<Piece> {
        (self.len == self.wire_len).then_some(Piece {
            offset: self.offset,
            len: self.len,
        })
    }

    #[inline]
    pub(crate) fn pieces(&self) -> Pieces<'u> {
        Pieces {
            umem: self.umem,
            next: Some(Piece {
                offset: self.offset,
                len: self.len,
            }),
            remaining: self.wire_len,
        }
    }

    /// Transfers ownership of the buffers to the caller, which must use the same `umem`.
    #[inline]
    pub(crate) fn into_pieces(self, umem: &Umem) -> Pieces<'u> {
        assert!(ptr::eq(self.umem, umem), "a frame stays in its own UMEM");
        let pieces = self.pieces();
        mem::forget(self);
        pieces
    }
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        self.pieces()
            .for_each(|piece| self.umem.put_single(piece.offset));
    }
}

/// A frame's pieces in order. Each one's link is read before it is yielded, so it may be freed at once.
pub(crate) struct Pieces<'u> {
    umem: &'u Umem,
    next: Option<Piece>,
    remaining: u16,
}

impl Pieces<'_> {
    #[inline]
    pub fn has_more(&self) -> bool {
        self.next.is_some()
    }
}

impl Iterator for Pieces<'_> {
    type Item = Piece;

    #[inline]
    fn next(&mut self) -> Option<Piece> {
        let piece = self.next?;
        self.remaining -= piece.len;
        self.next = (self.remaining > 0).then(|| self.umem.after(piece.offset));
        Some(piece)
    }
}
