//! One worker's sockets and free buffers: everything about its frames but their verdicts.

mod crossing;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use picket_xdp::{Frame, Pool, Socket, Umem};

use self::crossing::Refused;
use super::crew::{Crew, Post};
use super::layout::Outlet;
use crate::routing::Router;

/// One bit for each worker.
type WorkerSet = u128;

const _: () = assert!(picket_engine::MAX_WORKERS <= WorkerSet::BITS as usize);

/// [`Outlet`], with the queue as an index into the station's sockets.
#[derive(Clone, Copy)]
enum Way {
    Socket(usize),
    Relay(usize),
}

pub struct Station<'a, 'u> {
    crew: &'a Crew<'u>,
    post: &'a Post<'u>,
    /// Each with its port.
    sockets: Vec<(usize, Socket<'u>)>,
    pool: Pool<'u>,
    /// By port.
    ways: Vec<Way>,
    /// The workers that have been given frames since they were last woken.
    to_wake: WorkerSet,
    /// Only in routed mode.
    router: Option<Box<Router<'a, 'u>>>,
    refused: Refused<'u>,
    /// A wire then forwards nothing. A router is sent nothing, but for stragglers.
    pub is_standby: bool,
}

impl<'a, 'u> Station<'a, 'u> {
    /// Deals `sockets`, by port and queue, to the workers, each with buffers to receive into.
    pub fn deal(crew: &'a Crew<'u>, umem: &'u Umem, sockets: Vec<Vec<Socket<'u>>>) -> Vec<Self> {
        let mut hands: Vec<_> = crew.posts.iter().map(|_| Vec::new()).collect();
        for (port, sockets) in sockets.into_iter().enumerate() {
            for socket in sockets {
                hands[crew.layout.worker_of(port, socket.queue())].push((port, socket));
            }
        }
        let hands = hands.into_iter().enumerate();
        hands
            .map(|(worker, sockets)| Self::new(crew, worker, Pool::new(umem), sockets))
            .collect()
    }

    fn new(
        crew: &'a Crew<'u>,
        worker: usize,
        pool: Pool<'u>,
        sockets: Vec<(usize, Socket<'u>)>,
    ) -> Self {
        let way = |port| match crew.layout.outlet(worker, port) {
            Outlet::Relay(other) => Way::Relay(other),
            Outlet::Queue(queue) => {
                let at = sockets
                    .iter()
                    .position(|(of, socket)| (*of, socket.queue()) == (port, queue));
                Way::Socket(at.expect("a worker is dealt the queues that its outlets name"))
            }
        };
        let mut station = Self {
            crew,
            post: &crew.posts[worker],
            ways: (0..crew.ports).map(way).collect(),
            sockets,
            pool,
            to_wake: 0,
            router: crew.routing.as_ref().map(Router::new).map(Box::new),
            refused: Refused::new(),
            is_standby: false,
        };
        station.finish_round();
        station
    }

    /// Sends a frame that holds `bytes`. With no buffer free it is counted as if the ring were full.
    fn send_new(&mut self, bytes: &[u8], port: usize) {
        match self.pool.frame_from(bytes) {
            Some(frame) => self.send(frame, port),
            None => self.count_unsent(port),
        }
    }

    fn count_unsent(&self, port: usize) {
        let overflows = &self.post.status.overflows[port];
        overflows.transmit_ring.fetch_add(1, Relaxed);
    }

    pub fn post(&self) -> &'a Post<'u> {
        self.post
    }

    pub fn sockets(&self) -> &[(usize, Socket<'u>)] {
        &self.sockets
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(|(_, socket)| socket.as_fd())
    }

    /// Queues a frame to leave by `port`. If there is no room it is counted and freed.
    #[inline]
    fn send(&mut self, frame: Frame<'u>, port: usize) {
        match self.ways[port] {
            Way::Socket(at) => {
                if let Err(frame) = self.sockets[at].1.send(frame) {
                    self.send_when_full(frame, port, at);
                }
            }
            Way::Relay(worker) => self.relay(frame, port, worker),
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

    fn relay(&mut self, frame: Frame<'u>, port: usize, worker: usize) {
        let queue = self.crew.posts[worker].relay.as_ref();
        let queue = queue.expect("a worker that an outlet names has a relay queue");
        if let Err((frame, _)) = queue.push((frame, port)) {
            self.post.status.overflows[port].relay.fetch_add(1, Relaxed);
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

    /// Queues up to `limit` of the frames that other workers want sent, and says how many.
    #[inline]
    pub fn send_relayed(&mut self, limit: u32) -> u32 {
        let Some(queue) = &self.post.relay else {
            return 0;
        };
        let mut count = 0;
        while count < limit
            && let Some((frame, port)) = queue.pop()
        {
            self.send(frame, port);
            count += 1;
        }
        count
    }

    /// Wakes other workers, sends what is queued, and gives the kernel buffers to receive into.
    /// False if some of that could not be finished, and nothing will wake this worker when it can.
    pub fn finish_round(&mut self) -> bool {
        while self.to_wake != 0 {
            let worker = self.to_wake.trailing_zeros() as usize;
            self.crew.posts[worker].shift.doorbell.ring();
            self.to_wake &= self.to_wake - 1;
        }
        let mut finished = true;
        // Sending first makes the buffers just used, which are in the cache, the ones lent next.
        for (_, socket) in &mut self.sockets {
            finished &= socket.flush(&mut self.pool);
        }
        let (mut receiving, mut sending) = (0, 0);
        for (_, socket) in &mut self.sockets {
            finished &= socket.refill(&mut self.pool);
            receiving += socket.receiving() as usize;
            sending += socket.sending() as usize;
        }
        let status = &self.post.status;
        status.free_buffers.store(self.pool.stock(), Relaxed);
        status.receiving_buffers.store(receiving, Relaxed);
        status.sending_buffers.store(sending, Relaxed);
        finished
    }
}
