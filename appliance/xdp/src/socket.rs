//! An AF_XDP socket on one queue of one interface, used by one thread.
//!
//! Buffers go to the kernel by the fill and transmit rings, and come back by the receive and
//! completion rings. The socket counts them both ways, so that all can be accounted for.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Weak};

use libc::{SOL_XDP, xdp_desc};

use crate::ring::{Consumer, Producer, Ring};
use crate::umem::Piece;
use crate::{Frame, Pool, Umem, sys};

pub struct Socket<'u> {
    umem: &'u Umem,
    fill: Producer<u64>,
    received: Consumer<xdp_desc>,
    transmit: Producer<xdp_desc>,
    completed: Consumer<u64>,
    ring_size: u32,
    receiving: u32,
    sending: u32,
    /// A long frame whose last buffer lay beyond the limit of the last call.
    unfinished: Option<Frame<'u>>,
    queue: u32,
    pub(crate) can_send: bool,
    pub(crate) busy_poll: bool,
    fd: Arc<OwnedFd>,
}

impl<'u> Socket<'u> {
    /// Gives an unbound socket its four rings.
    pub(crate) fn new(fd: OwnedFd, umem: &'u Umem, queue: u32, ring_size: u32) -> io::Result<Self> {
        for ring in [
            libc::XDP_UMEM_FILL_RING,
            libc::XDP_RX_RING,
            libc::XDP_TX_RING,
            libc::XDP_UMEM_COMPLETION_RING,
        ] {
            sys::set_option(&fd, SOL_XDP, ring, ring_size)?;
        }
        let layout: libc::xdp_mmap_offsets = sys::option(&fd, SOL_XDP, libc::XDP_MMAP_OFFSETS)?;
        let socket = fd.as_fd();
        // SAFETY: each ring was just made with this size, and goes with its own layout and type.
        let (fill, received, transmit, completed) = unsafe {
            (
                Ring::map(
                    socket,
                    libc::XDP_UMEM_PGOFF_FILL_RING as _,
                    layout.fr,
                    ring_size,
                )?,
                Ring::map(socket, libc::XDP_PGOFF_RX_RING, layout.rx, ring_size)?,
                Ring::map(socket, libc::XDP_PGOFF_TX_RING, layout.tx, ring_size)?,
                Ring::map(
                    socket,
                    libc::XDP_UMEM_PGOFF_COMPLETION_RING as _,
                    layout.cr,
                    ring_size,
                )?,
            )
        };
        Ok(Self {
            umem,
            fill: Producer::new(fill),
            received: Consumer::new(received),
            transmit: Producer::new(transmit),
            completed: Consumer::new(completed),
            ring_size,
            receiving: 0,
            sending: 0,
            unfinished: None,
            queue,
            can_send: true,
            busy_poll: false,
            fd: Arc::new(fd),
        })
    }

    pub fn queue(&self) -> u32 {
        self.queue
    }

    /// False on a receive queue that has no transmit queue of the same number.
    pub fn can_send(&self) -> bool {
        self.can_send
    }

    /// The buffers lent to the kernel to receive into.
    pub fn receiving(&self) -> u32 {
        self.receiving
    }

    /// The buffers sent and not yet given back.
    pub fn sending(&self) -> u32 {
        self.sending
    }

    pub fn probe(&self) -> Probe {
        Probe(Arc::downgrade(&self.fd))
    }

    /// Lends the kernel buffers to receive into, up to a ring's worth. False if the pool ran out.
    #[inline]
    pub fn refill(&mut self, pool: &mut Pool<'u>) -> bool {
        assert!(ptr::eq(self.umem, pool.umem), "a pool serves its own UMEM");
        let before = self.receiving;
        let mut supplied = true;
        while supplied && self.receiving < self.ring_size && self.fill.has_room(1) {
            match pool.take() {
                Some(buffer) => {
                    self.fill.push(buffer.into());
                    self.receiving += 1;
                }
                None => supplied = false,
            }
        }
        if self.receiving != before {
            self.fill.publish();
        }
        supplied
    }

    /// Passes on the frames in up to `limit` received buffers, and says how many buffers there were.
    #[inline]
    pub fn receive(&mut self, limit: u32, mut each: impl FnMut(Frame<'u>)) -> u32 {
        let count = self.received.drain(limit, |descriptor| {
            let piece = Piece {
                offset: descriptor.addr as u32,
                len: descriptor.len as u16,
            };
            // SAFETY: the kernel gives back, once, a buffer that this socket lent it.
            let frame = unsafe {
                match self.unfinished.take() {
                    None => Frame::new(self.umem, piece),
                    Some(mut frame) => {
                        frame.append(piece);
                        frame
                    }
                }
            };
            if descriptor.options & libc::XDP_PKT_CONTD == 0 {
                each(frame);
            } else {
                self.unfinished = Some(frame);
            }
        });
        self.receiving -= count;
        if count == 0 && (self.busy_poll || self.fill.needs_wakeup()) {
            // SAFETY: no buffer is passed. The call only prompts the driver, so it has no result.
            unsafe { libc::recv(self.fd.as_raw_fd(), ptr::null_mut(), 0, libc::MSG_DONTWAIT) };
        }
        count
    }

    /// Queues a frame for the next [`Socket::flush`], or gives it back if the ring is full.
    #[inline]
    pub fn send(&mut self, frame: Frame<'u>) -> Result<(), Frame<'u>> {
        if !self.transmit.has_room(frame.buffers() as u32) {
            return Err(frame);
        }
        let mut pieces = frame.into_pieces(self.umem);
        while let Some(piece) = pieces.next() {
            self.transmit.push(xdp_desc {
                addr: piece.offset.into(),
                len: piece.len.into(),
                options: if pieces.has_more() {
                    libc::XDP_PKT_CONTD
                } else {
                    0
                },
            });
            self.sending += 1;
        }
        Ok(())
    }

    /// Has the kernel send what is queued, and takes back the buffers that it has finished with.
    /// False if frames are still waiting and it is worth calling again soon.
    #[inline]
    pub fn flush(&mut self, pool: &mut Pool<'u>) -> bool {
        if self.sending == 0 {
            return true;
        }
        assert!(ptr::eq(self.umem, pool.umem), "a pool serves its own UMEM");
        self.transmit.publish();
        let mut backlog = self.transmit.backlog();
        let mut link_down = false;
        // In copy mode the call does the sending, and stops at its budget or a frame that is refused.
        while backlog > 0 && (self.busy_poll || self.transmit.needs_wakeup()) {
            // SAFETY: no buffer is passed.
            let result =
                unsafe { libc::send(self.fd.as_raw_fd(), ptr::null(), 0, libc::MSG_DONTWAIT) };
            link_down = sys::check(result).is_err_and(|error| {
                matches!(error.raw_os_error(), Some(libc::ENETDOWN | libc::ENXIO))
            });
            let before = std::mem::replace(&mut backlog, self.transmit.backlog());
            if self.reclaim(pool) == 0 && backlog == before {
                break;
            }
        }
        self.reclaim(pool);
        backlog == 0 || link_down
    }

    #[inline]
    fn reclaim(&mut self, pool: &mut Pool<'u>) -> u32 {
        let count = self
            .completed
            .drain(u32::MAX, |offset| pool.put(offset as u32));
        self.sending -= count;
        count
    }
}

impl AsFd for Socket<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Reads a socket's counters from another thread, without keeping it open.
pub struct Probe(Weak<OwnedFd>);

/// The frames that the kernel lost on a socket's behalf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KernelCounters {
    /// No buffer was free to receive into, or the frame was too long.
    pub receive_dropped: u64,
    pub receive_ring_full: u64,
    pub receive_invalid: u64,
    pub transmit_invalid: u64,
    /// Times that the driver found no buffer; in zero-copy mode the card counts the frames lost.
    pub fill_ring_empty: u64,
}

impl Probe {
    /// `None` once the socket is closed.
    pub fn read(&self) -> Option<KernelCounters> {
        let counters: libc::xdp_statistics =
            sys::option(self.0.upgrade()?, SOL_XDP, libc::XDP_STATISTICS).ok()?;
        Some(KernelCounters {
            receive_dropped: counters.rx_dropped,
            receive_ring_full: counters.rx_ring_full,
            receive_invalid: counters.rx_invalid_descs,
            transmit_invalid: counters.tx_invalid_descs,
            fill_ring_empty: counters.rx_fill_ring_empty_descs,
        })
    }
}
