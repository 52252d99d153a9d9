//! One thread's free buffers.
//!
//! A pool is a stack, so the buffer that is most likely to be in the cache is used next. A frame is
//! often freed by a different thread from the one that received it. A full pool therefore moves its
//! oldest buffers to the UMEM's lock-free queue, and an empty pool takes buffers from there.

use crate::mtu::HEADROOM;
use crate::umem::{BUNDLE, Piece};
use crate::{Frame, Umem};

pub struct Pool<'u> {
    pub(crate) umem: &'u Umem,
    free: Vec<u32>,
    capacity: usize,
}

impl<'u> Pool<'u> {
    pub const DEFAULT_CAPACITY: usize = 1024;
    pub const MIN_CAPACITY: usize = 4 * BUNDLE;

    pub fn new(umem: &'u Umem) -> Self {
        Self::with_capacity(umem, Self::DEFAULT_CAPACITY)
    }

    /// A pool that keeps at most `capacity` buffers, a multiple of [`Pool::MIN_CAPACITY`].
    pub fn with_capacity(umem: &'u Umem, capacity: usize) -> Self {
        assert!(capacity > 0 && capacity.is_multiple_of(Self::MIN_CAPACITY));
        Self {
            umem,
            free: Vec::with_capacity(capacity),
            capacity,
        }
    }

    /// The number of free buffers in this pool.
    pub fn stock(&self) -> usize {
        self.free.len()
    }

    /// The largest MTU whose frames fit one buffer.
    pub fn single_buffer_mtu(&self) -> u32 {
        self.umem.single_buffer_mtu()
    }

    /// A frame that holds `bytes`, if enough buffers are free. Only a socket in multi-buffer mode
    /// can send one that takes several.
    #[inline]
    pub fn frame_from(&mut self, bytes: &[u8]) -> Option<Frame<'u>> {
        let mut parts = bytes.chunks(self.umem.room_at(HEADROOM));
        // SAFETY: the buffer was this pool's, and the piece fits it.
        let mut frame = unsafe { Frame::new(self.umem, self.piece_from(parts.next()?)?) };
        for part in parts {
            // SAFETY: as above.
            unsafe { frame.append(self.piece_from(part)?) };
        }
        Some(frame)
    }

    /// Takes a buffer and copies `bytes` into it.
    #[inline]
    fn piece_from(&mut self, bytes: &[u8]) -> Option<Piece> {
        assert!(bytes.len() <= self.umem.room_at(HEADROOM));
        let (offset, len) = (self.take()? + HEADROOM, bytes.len());
        // SAFETY: the buffer is this pool's, and has room for the bytes.
        unsafe {
            self.umem
                .address(offset)
                .copy_from_nonoverlapping(bytes.as_ptr(), len)
        };
        Some(Piece {
            offset,
            len: len as u16,
        })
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

    /// Takes at most `count` buffers, the last freed first, and none only if there are none.
    #[inline]
    pub(crate) fn take_up_to(&mut self, count: usize) -> impl ExactSizeIterator<Item = u32> {
        if self.free.is_empty()
            && let Some(buffer) = self.restock()
        {
            self.free.push(buffer);
        }
        let start = self.free.len().saturating_sub(count);
        self.free.drain(start..).rev()
    }

    /// Adds the buffer that contains `offset`.
    #[inline]
    pub(crate) fn put(&mut self, offset: u32) {
        if self.free.len() == self.capacity {
            self.spill();
        }
        self.free.push(self.umem.buffer_of(offset));
    }

    #[cold]
    fn restock(&mut self) -> Option<u32> {
        self.umem.singles.pop().or_else(|| {
            self.free.extend(self.umem.bundles.pop()?);
            self.free.pop()
        })
    }

    #[cold]
    fn spill(&mut self) {
        let coldest = ..self.capacity / 4;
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
            .for_each(|&buffer| self.umem.put_single(buffer));
    }
}
