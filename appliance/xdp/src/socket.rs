//! An AF_XDP socket on one queue of one interface, used by one thread.
//!
//! Buffers go to the kernel through the fill and transmit rings, and return through the receive and
//! completion rings. The socket counts them in both directions, so that none can go missing.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

use libc::{SOL_SOCKET, SOL_XDP, xdp_desc};

use crate::probe::{self, Counters, Probe};
use crate::ring::{Consumer, Producer, Ring};
use crate::umem::Piece;
use crate::{Frame, Pool, Umem, sys};

/// The entries in a socket's rings. Each is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingSizes {
    /// The fill and receive rings.
    pub receive: u32,
    /// The transmit and completion rings.
    pub transmit: u32,
}

/// The start of a frame whose last buffer has not been received yet.
enum Partial<'u> {
    None,
    /// The kernel marked it as continued.
    Chain(Frame<'u>),
    /// It filled its buffer, so the next buffer holds more of it. It has been dropped.
    Split,
}

pub struct Socket<'u> {
    umem: &'u Umem,
    fill: Producer<u64>,
    received: Consumer<xdp_desc>,
    transmit: Producer<xdp_desc>,
    completed: Consumer<u64>,
    receive_size: u32,
    receiving: u32,
    sending: u32,
    partial: Partial<'u>,
    /// A buffer with this many bytes is full, and the card continues the frame in the next buffer
    /// without saying so. It is `u32::MAX` where the kernel marks continued frames.
    pub(crate) split_len: u32,
    queue: u32,
    pub(crate) can_send: bool,
    pub(crate) busy_poll: bool,
    /// See [`Driver::wakes_only_transmit`](crate::Driver::wakes_only_transmit).
    pub(crate) polls_after_running_out: bool,
    counters: Arc<Counters>,
    fd: Arc<OwnedFd>,
}

impl<'u> Socket<'u> {
    /// Creates the four rings of an unbound socket.
    pub(crate) fn new(
        fd: OwnedFd,
        umem: &'u Umem,
        queue: u32,
        sizes: RingSizes,
    ) -> io::Result<Self> {
        for (ring, size) in [
            (libc::XDP_UMEM_FILL_RING, sizes.receive),
            (libc::XDP_RX_RING, sizes.receive),
            (libc::XDP_TX_RING, sizes.transmit),
            (libc::XDP_UMEM_COMPLETION_RING, sizes.transmit),
        ] {
            sys::set_option(&fd, SOL_XDP, ring, size)?;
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
                    sizes.receive,
                )?,
                Ring::map(socket, libc::XDP_PGOFF_RX_RING, layout.rx, sizes.receive)?,
                Ring::map(socket, libc::XDP_PGOFF_TX_RING, layout.tx, sizes.transmit)?,
                Ring::map(
                    socket,
                    libc::XDP_UMEM_PGOFF_COMPLETION_RING as _,
                    layout.cr,
                    sizes.transmit,
                )?,
            )
        };
        Ok(Self {
            umem,
            fill: Producer::new(fill),
            received: Consumer::new(received),
            transmit: Producer::new(transmit),
            completed: Consumer::new(completed),
            receive_size: sizes.receive,
            receiving: 0,
            sending: 0,
            partial: Partial::None,
            split_len: u32::MAX,
            queue,
            can_send: true,
            busy_poll: false,
            polls_after_running_out: false,
            counters: Arc::default(),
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

    /// The number of buffers that the kernel has for receiving.
    pub fn receiving(&self) -> u32 {
        self.receiving
    }

    /// The number of buffers that were sent and have not been returned yet.
    pub fn sending(&self) -> u32 {
        self.sending
    }

    pub fn probe(&self) -> Probe {
        Probe {
            fd: Arc::downgrade(&self.fd),
            counters: self.counters.clone(),
        }
    }

    /// Fills the fill ring from `pool`. Returns false if the pool ran out.
    #[inline]
    pub fn refill(&mut self, pool: &mut Pool<'u>) -> bool {
        assert!(ptr::eq(self.umem, pool.umem), "a pool serves its own UMEM");
        let before = self.receiving;
        let mut supplied = true;
        if before < self.receive_size {
            let room = self.receive_size - self.fill.backlog();
            let mut wanted = room.min(self.receive_size - before) as usize;
            while supplied && wanted > 0 {
                let buffers = pool.take_up_to(wanted);
                let count = buffers.len();
                self.fill.push_all(buffers.map(u64::from));
                (supplied, wanted) = (count > 0, wanted - count);
                self.receiving += count as u32;
            }
        }
        if self.receiving != before {
            self.fill.publish();
            if self.polls_after_running_out && (before == 0 || self.fill.needs_wakeup()) {
                self.poll_driver_once();
            }
        }
        supplied
    }

    /// Runs the driver's receive function on this thread, so that it gives the card new buffers.
    #[cold]
    fn poll_driver_once(&self) {
        // If the kernel refuses, the driver's own watchdog does the same within two seconds.
        if sys::set_option(self, SOL_SOCKET, libc::SO_BUSY_POLL, 1).is_ok() {
            self.wake_receiver();
            let _ = sys::set_option(self, SOL_SOCKET, libc::SO_BUSY_POLL, 0);
        }
    }

    #[inline]
    fn wake_receiver(&self) {
        let fd = self.fd.as_raw_fd();
        // SAFETY: no buffer is passed. The call only prompts the driver, so it has no result.
        unsafe { libc::recv(fd, ptr::null_mut(), 0, libc::MSG_DONTWAIT) };
    }

    /// Takes up to `limit` received buffers, and calls `each` with every frame that is complete.
    /// Returns the number of buffers.
    #[inline]
    pub fn receive(&mut self, limit: u32, mut each: impl FnMut(Frame<'u>)) -> u32 {
        let (umem, split_len) = (self.umem, self.split_len);
        let count = self.received.drain(limit, |descriptor| {
            let piece = Piece {
                offset: descriptor.addr as u32,
                len: descriptor.len as u16,
            };
            let is_continued = descriptor.options & libc::XDP_PKT_CONTD != 0;
            let is_full = descriptor.len >= split_len;
            // SAFETY: the kernel returns each buffer that this socket gave it once.
            let frame = unsafe {
                if !is_continued && !is_full && matches!(self.partial, Partial::None) {
                    Some(Frame::new(umem, piece))
                } else {
                    self.partial
                        .add(umem, piece, is_continued, is_full, &self.counters)
                }
            };
            if let Some(frame) = frame {
                each(frame);
            }
        });
        self.receiving -= count;
        if count == 0 && (self.busy_poll || self.fill.needs_wakeup()) {
            self.wake_receiver();
        }
        count
    }

    /// Queues a frame for the next [`Socket::flush`], or returns it if the ring is full.
    #[inline(always)]
    pub fn send(&mut self, frame: Frame<'u>) -> Result<(), Frame<'u>> {
        let Some(piece) = frame.only_piece().filter(|_| self.transmit.has_room(1)) else {
            return self.send_pieces(frame);
        };
        frame.into_pieces(self.umem);
        self.transmit.push(xdp_desc {
            addr: piece.offset.into(),
            len: piece.len.into(),
            options: 0,
        });
        self.sending += 1;
        Ok(())
    }

    #[inline(never)]
    fn send_pieces(&mut self, frame: Frame<'u>) -> Result<(), Frame<'u>> {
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

    /// Asks the kernel to send what is queued, and returns the sent buffers to `pool`. Returns false
    /// if frames are still waiting and it is worth calling again soon.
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
            let fd = self.fd.as_raw_fd();
            // SAFETY: no buffer is passed.
            let result = unsafe { libc::send(fd, ptr::null(), 0, libc::MSG_DONTWAIT) };
            let error = sys::check(result)
                .err()
                .and_then(|error| error.raw_os_error());
            link_down = matches!(error, Some(libc::ENETDOWN | libc::ENXIO));
            if error == Some(libc::EBUSY) {
                probe::add(&self.counters.transmit_dropped, 1);
            }
            let before = mem::replace(&mut backlog, self.transmit.backlog());
            if self.reclaim(pool) == 0 && backlog == before {
                break;
            }
        }
        if self.busy_poll && backlog > 0 {
            self.wake_transmitter();
        }
        self.reclaim(pool);
        let counters = &self.counters;
        probe::add(&counters.flushes, 1);
        counters.unfinished.store(self.sending.into(), Relaxed);
        counters.backlog.store(backlog.into(), Relaxed);
        backlog == 0 || link_down
    }

    /// With busy polling, `send` runs only the receive queue's NAPI and wakes nothing. Some drivers,
    /// among them igb and virtio_net, transmit from another NAPI. `poll` always wakes the driver.
    fn wake_transmitter(&self) {
        let mut watched = libc::pollfd {
            fd: self.fd.as_raw_fd(),
            events: libc::POLLOUT,
            revents: 0,
        };
        // SAFETY: one entry is passed, and the call does not wait.
        unsafe { libc::poll(&raw mut watched, 1, 0) };
    }

    #[inline]
    fn reclaim(&mut self, pool: &mut Pool<'u>) -> u32 {
        let count = self
            .completed
            .drain(u32::MAX, |offset| pool.put(offset as u32));
        self.sending -= count;
        probe::add(&self.counters.completed, count);
        count
    }
}

impl<'u> Partial<'u> {
    /// Adds a buffer that is not a whole frame by itself, and returns the frame if that completes it.
    ///
    /// The pieces of a split frame are all dropped. Judging the second piece as a frame would let a
    /// sender hide any frame that it likes, with any source address, in the payload of a long one.
    ///
    /// # Safety
    ///
    /// As for [`Frame::new`].
    #[cold]
    unsafe fn add(
        &mut self,
        umem: &'u Umem,
        piece: Piece,
        is_continued: bool,
        is_full: bool,
        counters: &Counters,
    ) -> Option<Frame<'u>> {
        let frame = match mem::replace(self, if is_full { Self::Split } else { Self::None }) {
            Self::Chain(mut frame) => {
                // SAFETY: the caller's promise.
                unsafe { frame.append(piece) };
                frame
            }
            // SAFETY: the caller's promise.
            Self::None if !is_full => unsafe { Frame::new(umem, piece) },
            before => {
                let is_first = matches!(before, Self::None);
                probe::add(&counters.receive_split, is_first.into());
                umem.put_single(piece.offset);
                return None;
            }
        };
        if is_continued {
            *self = Self::Chain(frame);
            return None;
        }
        Some(frame)
    }
}

impl AsFd for Socket<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
