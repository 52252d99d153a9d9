//! What other threads can read of a socket: its losses, and how sending progresses.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::sys;

/// Only the socket's own thread writes these. The alignment keeps other sockets' off their cache line.
#[repr(align(64))]
#[derive(Default)]
pub(crate) struct Counters {
    pub receive_split: AtomicU64,
    pub transmit_dropped: AtomicU64,
    pub flushes: AtomicU64,
    pub completed: AtomicU64,
    pub unfinished: AtomicU64,
    pub backlog: AtomicU64,
}

/// Adds to a counter that has one writer, without the cost of an atomic addition.
#[inline]
pub(crate) fn add(counter: &AtomicU64, amount: u32) {
    counter.store(counter.load(Relaxed) + u64::from(amount), Relaxed);
}

/// Reads a socket's counters from another thread, without keeping the socket open.
pub struct Probe {
    pub(crate) fd: Weak<OwnedFd>,
    pub(crate) counters: Arc<Counters>,
}

/// The frames that were lost between a socket and its driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SocketDrops {
    /// No buffer was free to receive into, or the frame was too long.
    pub receive_dropped: u64,
    pub receive_ring_full: u64,
    pub receive_invalid: u64,
    /// The frame was longer than a buffer, and the driver delivered it in unmarked pieces.
    pub receive_split: u64,
    pub transmit_invalid: u64,
    /// The driver discarded the frame in copy mode, for example because the link was down.
    pub transmit_dropped: u64,
    /// Times that the driver found no buffer. In zero-copy mode the card counts the frames lost.
    pub fill_ring_empty: u64,
}

/// How far a socket has got with sending, in buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransmitProgress {
    /// How often the socket's thread has asked the kernel to send, or to return sent buffers.
    pub flushes: u64,
    /// Returned by the driver so far.
    pub completed: u64,
    /// Queued, and not yet returned.
    pub unfinished: u64,
    /// Those of `unfinished` that the driver has not even taken from the transmit ring.
    pub backlog: u64,
}

impl Probe {
    /// `None` once the socket is closed.
    pub fn read(&self) -> Option<SocketDrops> {
        let kernel: libc::xdp_statistics =
            sys::option(self.fd.upgrade()?, libc::SOL_XDP, libc::XDP_STATISTICS).ok()?;
        Some(SocketDrops {
            receive_dropped: kernel.rx_dropped,
            receive_ring_full: kernel.rx_ring_full,
            receive_invalid: kernel.rx_invalid_descs,
            receive_split: self.counters.receive_split.load(Relaxed),
            transmit_invalid: kernel.tx_invalid_descs,
            transmit_dropped: self.counters.transmit_dropped.load(Relaxed),
            fill_ring_empty: kernel.rx_fill_ring_empty_descs,
        })
    }

    /// Whether the kernel has unbound the socket since the last call, as it does when the
    /// interface is deleted or moved to another namespace. Such a socket never works again.
    pub fn was_unbound(&self) -> bool {
        let error = |fd| sys::option::<u32>(fd, libc::SOL_SOCKET, libc::SO_ERROR).ok();
        self.fd.upgrade().and_then(error) == Some(libc::ENETDOWN.cast_unsigned())
    }

    /// Once the socket is closed, this is its final state.
    pub fn transmit_progress(&self) -> TransmitProgress {
        let counters = &self.counters;
        TransmitProgress {
            flushes: counters.flushes.load(Relaxed),
            completed: counters.completed.load(Relaxed),
            unfinished: counters.unfinished.load(Relaxed),
            backlog: counters.backlog.load(Relaxed),
        }
    }
}
