//! The single-producer, single-consumer rings that a socket shares with the kernel.
//!
//! Positions only increase, and wrap around. A position's slot is the position modulo the ring's
//! size. Each end writes only its own position, with release ordering, after it has finished with
//! the slots that the new position hands to the other end.

use std::io;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sys::{Mapping, Plain};

pub struct Ring<T> {
    memory: Mapping,
    layout: libc::xdp_ring_offset,
    size: u32,
    entries: PhantomData<T>,
}

impl<T: Plain> Ring<T> {
    /// # Safety
    ///
    /// The ring at `page` must have been made with `size` entries of `T`, and `layout` be the
    /// kernel's for it.
    pub unsafe fn map(
        socket: BorrowedFd<'_>,
        page: libc::off_t,
        layout: libc::xdp_ring_offset,
        size: u32,
    ) -> io::Result<Self> {
        let len = layout.desc as usize + size as usize * size_of::<T>();
        Ok(Self {
            memory: Mapping::shared(socket, page, len)?,
            layout,
            size,
            entries: PhantomData,
        })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel's layout puts an aligned word there, which both ends treat as atomic.
        unsafe { AtomicU32::from_ptr(self.memory.start().add(offset as usize).cast()) }
    }

    #[inline]
    fn slots(&self) -> Slots<T> {
        let first = self.memory.start().wrapping_add(self.layout.desc as usize);
        Slots {
            first: first.cast(),
            mask: self.size - 1,
        }
    }
}

/// Where a ring's entries are. A loop keeps this in registers.
struct Slots<T> {
    first: *mut T,
    mask: u32,
}

impl<T> Slots<T> {
    #[inline]
    fn at(&self, position: u32) -> *mut T {
        self.first.wrapping_add((position & self.mask) as usize)
    }
}

/// The end of a ring that we write.
pub struct Producer<T> {
    ring: Ring<T>,
    position: u32,
    /// The kernel's position when last read; reading it costs a cache miss on a real card.
    consumed: u32,
}

impl<T: Plain> Producer<T> {
    pub fn new(ring: Ring<T>) -> Self {
        Self {
            ring,
            position: 0,
            consumed: 0,
        }
    }

    /// The number of entries that the kernel has not taken yet.
    #[inline]
    pub fn backlog(&mut self) -> u32 {
        self.consumed = self.ring.word(self.ring.layout.consumer).load(Acquire);
        self.position.wrapping_sub(self.consumed)
    }

    #[inline]
    pub fn has_room(&mut self, entries: u32) -> bool {
        self.position.wrapping_sub(self.consumed) + entries <= self.ring.size
            || self.backlog() + entries <= self.ring.size
    }

    /// Adds an entry. [`Producer::has_room`] must have returned true for it.
    #[inline]
    pub fn push(&mut self, entry: T) {
        assert!(self.position.wrapping_sub(self.consumed) < self.ring.size);
        // SAFETY: the slot is within the mapping, and the kernel is done with it.
        unsafe { self.ring.slots().at(self.position).write(entry) };
        self.position = self.position.wrapping_add(1);
    }

    /// Adds all of `entries`. [`Producer::has_room`] must have returned true for them.
    #[inline]
    pub fn push_all(&mut self, entries: impl ExactSizeIterator<Item = T>) {
        let room = self.ring.size - self.position.wrapping_sub(self.consumed);
        assert!(entries.len() <= room as usize);
        let (slots, mut position) = (self.ring.slots(), self.position);
        for entry in entries.take(room as usize) {
            // SAFETY: the slot is within the mapping, and the kernel is done with it.
            unsafe { slots.at(position).write(entry) };
            position = position.wrapping_add(1);
        }
        self.position = position;
    }

    #[inline]
    pub fn publish(&mut self) {
        self.ring
            .word(self.ring.layout.producer)
            .store(self.position, Release);
    }

    /// Whether the kernel will look at the ring only after a system call.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.ring.word(self.ring.layout.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// The end of a ring that we read.
pub struct Consumer<T> {
    ring: Ring<T>,
    position: u32,
}

impl<T: Plain> Consumer<T> {
    pub fn new(ring: Ring<T>) -> Self {
        Self { ring, position: 0 }
    }

    /// Takes up to `limit` entries, and returns how many it took.
    #[inline]
    pub fn drain(&mut self, limit: u32, mut each: impl FnMut(T)) -> u32 {
        let produced = self.ring.word(self.ring.layout.producer).load(Acquire);
        let count = produced.wrapping_sub(self.position).min(limit);
        let (slots, first) = (self.ring.slots(), self.position);
        self.position = first.wrapping_add(count);
        for offset in 0..count {
            // SAFETY: the slot is within the mapping, and the kernel has published it.
            each(unsafe { slots.at(first.wrapping_add(offset)).read() });
        }
        if count > 0 {
            self.ring
                .word(self.ring.layout.consumer)
                .store(self.position, Release);
        }
        count
    }
}
