//! The memory that all frames live in, shared by every socket and worker.
//!
//! It is cut into equal buffers, each known by its offset. At any time a buffer has one owner: the
//! free queues here, a [`Pool`](crate::Pool), the kernel, or a [`Frame`](crate::Frame). Only a
//! frame reads or writes its bytes. The free queues have room for every buffer, so giving one back
//! cannot fail.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam::queue::ArrayQueue;

use crate::error::Context;
use crate::sys::{self, Mapping};
use crate::{Error, Interface};

/// The largest MTU that a port may have: the usual ceiling of switches.
pub const MAX_MTU: u32 = 9216;

/// Above this a frame spans several buffers, which takes Linux 6.6.
pub const MAX_SINGLE_BUFFER_MTU: u32 = mtu_of_one_buffer(4096);

/// The kernel keeps the start of each buffer for itself.
pub(crate) const HEADROOM: u32 = 256;
/// An Ethernet header with two VLAN tags, and the checksum that some cards leave on.
const FRAMING: u32 = 14 + 2 * 4 + 4;
/// Drivers round a buffer's room down to a multiple of up to this much.
const DRIVER_GRAIN: u32 = 512;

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
    /// Buffers that came back singly, from a frame or a pool that was dropped.
    pub(crate) strays: ArrayQueue<u32>,
}

impl Umem {
    /// Makes at least `buffers` buffers, of a size that suits the MTUs of `interfaces`. It also
    /// finds out whether this process may use AF_XDP, before anything is changed for its sake.
    pub fn new(buffers: usize, interfaces: &[Interface]) -> Result<Self, Error> {
        if let Some(Interface { name, mtu, .. }) = interfaces.iter().find(|i| i.mtu > MAX_MTU) {
            let (name, mtu) = (name.clone(), *mtu);
            return Err(Error::MtuTooLarge { name, mtu });
        }
        xdp_socket()?;
        let len = Self::size(buffers, interfaces)?;
        let buffer_size = buffer_size(interfaces);
        let (buffers, mebibytes) = (len / buffer_size as usize, len.div_ceil(1 << 20));

        let memory =
            Mapping::anonymous(len).doing(format!("allocate {mebibytes} MiB for frames"))?;
        let start = memory.start().cast();
        // SAFETY: the range is our own mapping, and none of these calls changes its contents.
        let locked = unsafe {
            // Huge pages spare the TLB, where the system grants them.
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
            strays: ArrayQueue::new(buffers),
        };
        for first in (0..buffers).step_by(BUNDLE) {
            umem.put_bundle(std::array::from_fn(|i| (first + i) as u32 * buffer_size));
        }
        Ok(umem)
    }

    /// The bytes that [`Umem::new`] would lock.
    pub fn size(buffers: usize, interfaces: &[Interface]) -> Result<usize, Error> {
        let buffers = buffers.max(1).next_multiple_of(BUNDLE);
        let len = buffers.saturating_mul(buffer_size(interfaces) as usize);
        let mebibytes = len.div_ceil(1 << 20);
        u32::try_from(len)
            .map(|_| len)
            .map_err(|_| Error::UmemTooLarge { mebibytes })
    }

    pub fn buffers(&self) -> usize {
        self.following.len()
    }

    /// The free buffers that no pool has.
    pub fn spare(&self) -> usize {
        self.bundles.len() * BUNDLE + self.strays.len()
    }

    /// The largest MTU whose frames need only one buffer.
    pub fn single_buffer_mtu(&self) -> u32 {
        mtu_of_one_buffer(self.buffer_size)
    }

    /// Makes this the memory of an unbound socket.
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

    pub(crate) fn put_stray(&self, offset: u32) {
        self.strays
            .push(self.buffer_of(offset))
            .expect("the queue has room for every buffer");
    }
}

fn buffer_size(interfaces: &[Interface]) -> u32 {
    let small = interfaces.iter().all(|i| i.mtu <= mtu_of_one_buffer(2048));
    if small { 2048 } else { 4096 }
}

const fn mtu_of_one_buffer(buffer_size: u32) -> u32 {
    (buffer_size - HEADROOM) / DRIVER_GRAIN * DRIVER_GRAIN - FRAMING
}

pub(crate) fn xdp_socket() -> Result<OwnedFd, Error> {
    match sys::socket(libc::AF_XDP, libc::SOCK_RAW) {
        Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => Err(Error::NoAfXdp),
        other => other.doing_with("CAP_NET_RAW", "open an AF_XDP socket"),
    }
}
