//! One thread's stock of free buffers.
//!
//! It is a stack, so the buffer used last, and likeliest to be in the cache, is used next. Frames
//! are often freed by another thread than took them; a full pool passes its coldest buffers to the
//! UMEM's lock-free queue, and an empty one draws from there.

use crate::umem::{BUNDLE, HEADROOM, Piece};
use crate::{Frame, Umem};

pub struct Pool<'u> {
    pub(crate) umem: &'u Umem,
    free: Vec<u32>,
}

impl<'u> Pool<'u> {
    /// The most buffers that a pool keeps from other threads.
    pub const CAPACITY: usize = 1024;

    pub fn new(umem: &'u Umem) -> Self {
        Self {
            umem,
            free: Vec::with_capacity(Self::CAPACITY),
        }
    }

    /// The free buffers in this pool.
    pub fn stock(&self) -> usize {
        self.free.len()
    }

    /// The largest MTU whose frames [`Pool::frame_from`] can make.
    pub fn single_buffer_mtu(&self) -> u32 {
        self.umem.single_buffer_mtu()
    }

    /// A frame holding `bytes`, if they fit one buffer and one is free.
    #[inline]
    pub fn frame_from(&mut self, bytes: &[u8]) -> Option<Frame<'u>> {
        if bytes.len() > self.umem.room_at(HEADROOM) {
            return None;
        }
        let piece = Piece {
            offset: self.take()? + HEADROOM,
            len: bytes.len() as u16,
        };
        // SAFETY: the buffer was this pool's, and the piece fits it.
        let mut frame = unsafe { Frame::new(self.umem, piece) };
        frame.bytes_mut().copy_from_slice(bytes);
        Some(frame)
    }

    #[inline]
    pub fn release(&mut self, frame: Frame<'_>) {
        frame
            .into_pieces(self.umem)
            .for_each(|piece| self.put(piece.offset));
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<u32> {
        self.free.pop().or_else(|| self.restock())
    }

    /// Takes over the buffer that `offset` lies in.
    #[inline]
    pub(crate) fn put(&mut self, offset: u32) {
        if self.free.len() == Self::CAPACITY {
            self.spill();
        }
        self.free.push(self.umem.buffer_of(offset));
    }

    #[cold]
    fn restock(&mut self) -> Option<u32> {
        self.umem.strays.pop().or_else(|| {
            self.free.extend(self.umem.bundles.pop()?);
            self.free.pop()
        })
    }

    #[cold]
    fn spill(&mut self) {
        let coldest = ..Self::CAPACITY / 4;
        let (bundles, _) = self.free[coldest].as_chunks::<BUNDLE>();
        bundles
            .iter()
            .for_each(|&bundle| self.umem.put_bundle(bundle));
        self.free.drain(coldest);
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        self.free
            .iter()
            .for_each(|&buffer| self.umem.put_stray(buffer));
    }
}
