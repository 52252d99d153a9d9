//! The state of one worker's sockets, and the sending of frames.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use picket_xdp::{Frame, Pool, Socket, Umem};

use super::frame::Refused;
use crate::dataplane::layout::TxPath;
use crate::dataplane::routing::Router;
use crate::dataplane::workers::{WorkerHandle, Workers};

/// The most buffers that a round takes from one socket or queue.
pub const BUDGET: u32 = 256;

/// One bit for each worker.
type WorkerSet = u128;

const _: () = assert!(picket_engine::MAX_WORKERS <= WorkerSet::BITS as usize);

/// A [`TxPath`] with the queue resolved to an index into the worker's sockets.
#[derive(Clone, Copy)]
enum Transmitter {
    Socket(usize),
    Relay(usize),
}

pub struct WorkerIo<'a, 'u> {
    pub(super) workers: &'a Workers<'u>,
    pub(super) number: usize,
    handle: &'a WorkerHandle<'u>,
    /// Each with its port.
    pub(super) sockets: Vec<(usize, Socket<'u>)>,
    pub(super) pool: Pool<'u>,
    /// By port.
    transmitters: Vec<Transmitter>,
    /// The workers that have been given frames since they were last woken.
    to_wake: WorkerSet,
    /// Only in routed mode.
    pub(super) router: Option<Box<Router<'a, 'u>>>,
    /// A wire of two NICs that judges every VLAN, where a side's number is its NIC's.
    pub(super) is_plain_wire: bool,
    /// The frames of unjudged VLANs, between being received and being sent.
    pub(super) unjudged: Vec<Frame<'u>>,
    pub(super) refused: Refused<'u>,
    /// A standby wire forwards nothing. A standby router still forwards the packets that arrive
    /// just after a failover.
    pub is_standby: bool,
}

impl<'a, 'u> WorkerIo<'a, 'u> {
    /// Divides `sockets`, indexed by port and queue, among the workers, and fills their receive
    /// rings.
    pub fn partition(
        workers: &'a Workers<'u>,
        umem: &'u Umem,
        pool_capacity: usize,
        sockets: Vec<Vec<Socket<'u>>>,
    ) -> Vec<Self> {
        let mut shards: Vec<_> = workers.handles.iter().map(|_| Vec::new()).collect();
        for (port, sockets) in sockets.into_iter().enumerate() {
            for socket in sockets {
                shards[workers.layout.worker_of(port, socket.queue())].push((port, socket));
            }
        }
        let shards = shards.into_iter().enumerate();
        shards
            .map(|(worker, sockets)| {
                Self::new(
                    workers,
                    worker,
                    Pool::with_capacity(umem, pool_capacity),
                    sockets,
                )
            })
            .collect()
    }

    fn new(
        workers: &'a Workers<'u>,
        worker: usize,
        pool: Pool<'u>,
        sockets: Vec<(usize, Socket<'u>)>,
    ) -> Self {
        let transmitter = |port| match workers.layout.tx_path(worker, port) {
            TxPath::Relay(other) => Transmitter::Relay(other),
            TxPath::Queue(queue) => {
                let at = sockets
                    .iter()
                    .position(|(of, socket)| (*of, socket.queue()) == (port, queue));
                Transmitter::Socket(
                    at.expect("a worker owns the queues that its transmit paths name"),
                )
            }
        };
        let mut io = Self {
            workers,
            number: worker,
            handle: &workers.handles[worker],
            transmitters: (0..workers.ports).map(transmitter).collect(),
            sockets,
            pool,
            to_wake: 0,
            router: workers.routing.as_ref().map(Router::new).map(Box::new),
            is_plain_wire: workers.routing.is_none()
                && workers.unjudged.is_none()
                && workers.ports == 2,
            unjudged: Vec::with_capacity(BUDGET as usize),
            refused: Refused::with_capacity(
                BUDGET as usize
                    + workers
                        .routing
                        .as_ref()
                        .map_or(0, |routing| Router::capacity(routing.sides)),
            ),
            is_standby: false,
        };
        io.finish_round();
        io
    }

    pub(super) fn count_unsent(&self, port: usize) {
        let overflows = &self.handle.status.overflows[port];
        overflows.transmit_ring.fetch_add(1, Relaxed);
    }

    pub fn handle(&self) -> &'a WorkerHandle<'u> {
        self.handle
    }

    pub fn sockets(&self) -> &[(usize, Socket<'u>)] {
        &self.sockets
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(|(_, socket)| socket.as_fd())
    }

    /// Queues a frame to leave by `port`. If there is no room it is counted and freed.
    #[inline(always)]
    pub(super) fn send(&mut self, frame: Frame<'u>, port: usize) {
        match self.transmitters[port] {
            Transmitter::Socket(at) => {
                if let Err(frame) = self.sockets[at].1.send(frame) {
                    self.send_when_full(frame, port, at);
                }
            }
            Transmitter::Relay(worker) => self.relay(frame, port, worker),
        }
    }

    #[cold]
    fn send_when_full(&mut self, frame: Frame<'u>, port: usize, at: usize) {
        let (_, socket) = &mut self.sockets[at];
        socket.flush(&mut self.pool);
        if let Err(frame) = socket.send(frame) {
            self.count_unsent(port);
            self.release(frame);
        }
    }

    #[inline(never)]
    fn relay(&mut self, frame: Frame<'u>, port: usize, worker: usize) {
        let queue = self.workers.handles[worker].relays[port].as_ref();
        let queue = queue.expect("a worker that a transmit path names has a relay queue");
        if let Err(frame) = queue.push(frame) {
            self.handle.status.overflows[port]
                .relay
                .fetch_add(1, Relaxed);
            self.release(frame);
        }
        self.wake_later(worker);
    }

    #[inline]
    pub fn release(&mut self, frame: Frame<'u>) {
        self.pool.release(frame);
    }

    /// Notes that `worker` has work. It is woken once, at the end of the round.
    #[inline]
    pub fn wake_later(&mut self, worker: usize) {
        self.to_wake |= 1 << worker;
    }

    /// Queues up to `limit` relayed frames for each port, and returns how many there were in all.
    #[inline]
    pub fn send_relayed(&mut self, limit: u32) -> u32 {
        let mut count = 0;
        for (port, queue) in self.handle.relays.iter().enumerate() {
            let Some(queue) = queue else { continue };
            for frame in (0..limit).map_while(|_| queue.pop()) {
                self.send(frame, port);
                count += 1;
            }
        }
        count
    }

    /// Wakes other workers, sends what is queued, and gives the kernel buffers to receive into.
    /// False if work remains and no event will signal when it can be done.
    pub fn finish_round(&mut self) -> bool {
        while self.to_wake != 0 {
            let worker = self.to_wake.trailing_zeros() as usize;
            self.workers.handles[worker].stop.doorbell.ring();
            self.to_wake &= self.to_wake - 1;
        }
        let mut finished = true;
        // Sending first frees the buffers just used, so the kernel receives into ones that are
        // cached.
        for (_, socket) in &mut self.sockets {
            finished &= socket.flush(&mut self.pool);
        }
        let (mut receiving, mut sending) = (0, 0);
        for (_, socket) in &mut self.sockets {
            finished &= socket.refill(&mut self.pool);
            receiving += socket.receiving() as usize;
            sending += socket.sending() as usize;
        }
        let status = &self.handle.status;
        status.free_buffers.store(self.pool.stock(), Relaxed);
        status.receiving_buffers.store(receiving, Relaxed);
        status.sending_buffers.store(sending, Relaxed);
        finished
    }
}
