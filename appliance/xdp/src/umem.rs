//! The memory that all frames live in, shared by every socket and worker.
//!
//! It is divided into equal buffers, each identified by its offset. A buffer has one owner at a
//! time: the free queues here, a [`Pool`](crate::Pool), the kernel, or a [`Frame`](crate::Frame).
//! Only a frame reads or writes its bytes. The free queues have room for every buffer, so returning
//! one cannot fail.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam::queue::ArrayQueue;

use crate::error::Context;
use crate::mtu::{self, LARGE_BUFFER, SMALL_BUFFER};
use crate::sys::{self, Mapping};
use crate::{Error, Interface};

/// Free buffers move between workers this many at a time, for one atomic operation.
pub(crate) const BUNDLE: usize = 32;

/// The bytes in use within one buffer.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub offset: u32,
    pub len: u16,
}

pub struct Umem {
    memory: Mapping,
    buffer_size: u32,
    /// For each buffer of a long frame but its last, the piece that follows. Only the frame's owner
    /// touches its entries, and whatever moves the frame between threads orders those accesses.
    following: Box<[AtomicU64]>,
    pub(crate) bundles: ArrayQueue<[u32; BUNDLE]>,
    /// Buffers that were returned one at a time, by a frame or a pool that was dropped.
    pub(crate) singles: ArrayQueue<u32>,
}

/// The number and size of a UMEM's buffers.
#[derive(Clone, Copy, Debug)]
pub struct UmemSize {
    buffers: usize,
    buffer_size: u32,
}

impl UmemSize {
    /// At least `buffers` buffers, large enough for the MTUs of `interfaces`, and for zero-copy
    /// mode if that will be tried.
    pub fn new(buffers: usize, interfaces: &[Interface], zero_copy: bool) -> Result<Self, Error> {
        let small_mtu = mtu::single_buffer_mtu(SMALL_BUFFER);
        let is_small = !zero_copy && interfaces.iter().all(|i| i.mtu <= small_mtu);
        let size = Self {
            buffers: buffers.max(1).next_multiple_of(BUNDLE),
            buffer_size: if is_small { SMALL_BUFFER } else { LARGE_BUFFER },
        };
        let mebibytes = size.locked_bytes().div_ceil(1 << 20);
        u32::try_from(size.locked_bytes()).map_err(|_| Error::UmemTooLarge { mebibytes })?;
        Ok(size)
    }

    /// The memory that [`Umem::new`] locks.
    pub fn locked_bytes(self) -> usize {
        self.buffers.saturating_mul(self.buffer_size as usize)
    }

    /// The kernel memory that each socket takes. The kernel gives every queue its own record of
    /// every buffer in the UMEM, whether or not that queue will ever see the buffer.
    pub fn kernel_bytes_per_socket(self) -> usize {
        // An `xdp_buff_xsk`, and in zero-copy mode a DMA address.
        const RECORD: usize = 128 + 8;
        self.buffers * RECORD
    }
}

impl Umem {
    /// Allocates and locks the buffers. It first checks that this process may use AF_XDP, so that a
    /// missing privilege is found before any port is changed.
    pub fn new(size: UmemSize) -> Result<Self, Error> {
        xdp_socket()?;
        let UmemSize {
            buffers,
            buffer_size,
        } = size;
        let len = size.locked_bytes();
        let mebibytes = len.div_ceil(1 << 20);

        let memory =
            Mapping::anonymous(len).doing(format!("allocate {mebibytes} MiB for frames"))?;
        let start = memory.start().cast();
        // SAFETY: the range is our own mapping, and none of these calls changes its contents.
        let locked = unsafe {
            // Huge pages reduce TLB misses, where the system grants them.
            libc::madvise(start, len, libc::MADV_HUGEPAGE);
            libc::madvise(start, len, libc::MADV_DONTFORK);
            libc::mlock(start, len)
        };
        sys::check(locked).map_err(|_| Error::MemoryLock { mebibytes })?;

        let umem = Self {
            memory,
            buffer_size,
            following: (0..buffers).map(|_| AtomicU64::new(0)).collect(),
            bundles: ArrayQueue::new(buffers / BUNDLE),
            singles: ArrayQueue::new(buffers),
        };
        for first in (0..buffers).step_by(BUNDLE) {
            umem.put_bundle(std::array::from_fn(|i| (first + i) as u32 * buffer_size));
        }
        Ok(umem)
    }

    pub fn buffers(&self) -> usize {
        self.following.len()
    }

    /// The number of free buffers that are in no pool.
    pub fn spare(&self) -> usize {
        self.bundles.len() * BUNDLE + self.singles.len()
    }

    /// The largest MTU whose frames fit one buffer in copy mode.
    pub fn single_buffer_mtu(&self) -> u32 {
        mtu::single_buffer_mtu(self.buffer_size)
    }

    pub(crate) fn suits_zero_copy(&self) -> bool {
        self.buffer_size == LARGE_BUFFER
    }

    /// Registers this memory with an unbound socket.
    pub(crate) fn register(&self, socket: &OwnedFd) -> io::Result<()> {
        let request = libc::xdp_umem_reg_v1 {
            addr: self.memory.start() as u64,
            len: self.memory.len() as u64,
            chunk_size: self.buffer_size,
            headroom: 0,
        };
        let (fd, len) = (socket.as_raw_fd(), size_of_val(&request) as libc::socklen_t);
        let request = (&raw const request).cast();
        // SAFETY: the kernel pins the pages, and writes only to buffers put on a fill ring.
        sys::check(unsafe { libc::setsockopt(fd, libc::SOL_XDP, libc::XDP_UMEM_REG, request, len) })
            .map(drop)
    }

    pub(crate) fn mebibytes(&self) -> usize {
        self.memory.len().div_ceil(1 << 20)
    }

    #[inline]
    pub(crate) fn address(&self, offset: u32) -> *mut u8 {
        self.memory.start().wrapping_add(offset as usize)
    }

    /// The start of the buffer that `offset` lies in.
    #[inline]
    pub(crate) fn buffer_of(&self, offset: u32) -> u32 {
        offset & !(self.buffer_size - 1)
    }

    /// The bytes from `offset` to the end of its buffer.
    #[inline]
    pub(crate) fn room_at(&self, offset: u32) -> usize {
        (self.buffer_size - (offset - self.buffer_of(offset))) as usize
    }

    pub(crate) fn link(&self, offset: u32, next: Piece) {
        let packed = u64::from(next.offset) << 16 | u64::from(next.len);
        self.following[(offset / self.buffer_size) as usize].store(packed, Relaxed);
    }

    pub(crate) fn after(&self, offset: u32) -> Piece {
        let packed = self.following[(offset / self.buffer_size) as usize].load(Relaxed);
        Piece {
            offset: (packed >> 16) as u32,
            len: packed as u16,
        }
    }

    pub(crate) fn put_bundle(&self, bundle: [u32; BUNDLE]) {
        self.bundles
            .push(bundle)
            .expect("the queue has room for every buffer");
    }

    pub(crate) fn put_single(&self, offset: u32) {
        self.singles
            .push(self.buffer_of(offset))
            .expect("the queue has room for every buffer");
    }
}

pub(crate) fn xdp_socket() -> Result<OwnedFd, Error> {
    match sys::socket(libc::AF_XDP, libc::SOCK_RAW) {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Err(Error::NoAfXdp),
        other => other.doing_with("CAP_NET_RAW", "open an AF_XDP socket"),
    }
}
