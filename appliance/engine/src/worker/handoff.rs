//! Moves frames to the worker that owns their flow or datagram.
//!
//! Each ordered pair of workers has a wait-free ring, so packets of one direction stay in order. A
//! datagram's later fragments are sent just before its first, and either all are sent or none.

use std::iter;

use picket_policy::Side;
use rtrb::{Consumer, Producer, RingBuffer};

use super::ring_shares::RingShares;
use crate::conntrack::{Hash, MAX_FRAMES};
use crate::wire::Body;
use crate::{Arrival, Packet};

/// Frames that may wait for one worker, shared among the others' rings.
const BACKLOG: usize = 8192;
/// Frames that are judged together. They stay in the ring meanwhile.
pub const BATCH: usize = 128;

const _: () = assert!(MAX_FRAMES <= u8::MAX as usize);

pub struct Message<F> {
    pub packet: Packet,
    pub hash: Hash,
    /// The receiver takes this, and reads the other fields in place.
    pub arrival: Option<Arrival<F>>,
}

impl<F> Message<F> {
    #[inline(always)]
    fn new(arrival: Arrival<F>, packet: Packet, hash: Hash) -> Self {
        let arrival = Some(arrival);
        Self {
            packet,
            hash,
            arrival,
        }
    }
}

pub type Inbox<F> = Consumer<Message<F>>;

pub struct Outbox<F> {
    /// Indexed by worker. This worker's own entry is `None`.
    rings: Vec<Option<(Producer<Message<F>>, RingShares)>>,
    /// A bit for each worker that has been sent frames and not yet woken.
    to_wake: u128,
}

/// Each worker's outbox and inboxes.
pub fn connect<F>(workers: usize, sides: usize) -> Vec<(Outbox<F>, Vec<Inbox<F>>)> {
    let capacity = (BACKLOG / workers).max(2 * MAX_FRAMES) + BATCH;
    let outbox = || Outbox {
        rings: (0..workers).map(|_| None).collect(),
        to_wake: 0,
    };
    let mut ends: Vec<_> = (0..workers).map(|_| (outbox(), Vec::new())).collect();
    for from in 0..workers {
        for to in (0..workers).filter(|to| *to != from) {
            let (producer, consumer) = RingBuffer::new(capacity);
            ends[from].0.rings[to] = Some((producer, RingShares::new(capacity, sides)));
            ends[to].1.push(consumer);
        }
    }
    ends
}

impl<F> Outbox<F> {
    pub fn workers(&self) -> usize {
        self.rings.len()
    }

    /// Sends a frame and its fragment chain, or returns the frame if there is no room for them all.
    pub fn send(
        &mut self,
        to: usize,
        arrival: Arrival<F>,
        (packet, hash): (&Packet, Hash),
        fragment_chain: &mut Vec<Arrival<F>>,
    ) -> Option<Arrival<F>> {
        match self.reserve(to, arrival.from, fragment_chain.len() as u8 + 1) {
            Some(ring) => send_chain(ring, arrival, (packet, hash), fragment_chain),
            None => Some(arrival),
        }
    }

    /// Sends a frame that is no fragment, or returns it if there is no room.
    #[inline(always)]
    pub fn send_alone(
        &mut self,
        to: usize,
        arrival: Arrival<F>,
        (packet, hash): (&Packet, Hash),
    ) -> Option<Arrival<F>> {
        // The slot is taken first, so that the message is built in it and not copied there.
        let ring = self.reserve(to, arrival.from, 1);
        let Some(Ok(slot)) = ring.map(|ring| ring.write_chunk_uninit(1)) else {
            return Some(arrival);
        };
        slot.fill_from_iter(iter::once_with(|| Message::new(arrival, *packet, hash)));
        None
    }

    /// The ring to worker `to`, if `side` may put `frames` in it, which the caller must then do.
    #[inline(always)]
    fn reserve(&mut self, to: usize, side: Side, frames: u8) -> Option<&mut Producer<Message<F>>> {
        let (ring, shares) = self.rings[to].as_mut()?;
        self.to_wake |= 1 << to;
        shares.admit(side, frames, || ring.slots()).then_some(ring)
    }

    pub fn wake(&mut self, mut wake: impl FnMut(usize)) {
        while self.to_wake != 0 {
            wake(self.to_wake.trailing_zeros() as usize);
            self.to_wake &= self.to_wake - 1;
        }
    }
}

fn send_chain<F>(
    ring: &mut Producer<Message<F>>,
    first: Arrival<F>,
    (packet, hash): (&Packet, Hash),
    fragment_chain: &mut Vec<Arrival<F>>,
) -> Option<Arrival<F>> {
    let Ok(chunk) = ring.write_chunk_uninit(fragment_chain.len() + 1) else {
        return Some(first);
    };
    let chained = Packet {
        body: Body::Chained,
        ..*packet
    };
    let chain = fragment_chain
        .drain(..)
        .map(|it| Message::new(it, chained, hash));
    chunk.fill_from_iter(chain.chain([Message::new(first, *packet, hash)]));
    None
}
