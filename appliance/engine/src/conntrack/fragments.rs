//! Holds fragments until their datagram is complete.
//!
//! Frames are never reassembled or changed. Once all have arrived, the first is judged as the whole
//! datagram and the others get its verdict. No part of a datagram with overlapping fragments is
//! forwarded (RFC 5722).
//!
//! When space runs out, the side that holds the most buffers loses its oldest datagram. A side that
//! holds less than an equal share therefore loses nothing to another.

use std::time::Duration;

use slab::Slab;

use super::hash::{Hash, Hasher};
use super::index::Index;
use super::lists::Lists;
use crate::parse::Assembled;
use crate::wire::Extent;
use crate::{Arrival, DropReason, Frame, Packet, Time};

/// The most frames in one datagram. The largest datagram takes 119 at an MTU of 576.
pub const MAX_FRAMES: usize = 128;

struct Held<F> {
    arrival: Arrival<F>,
    /// The byte range in the datagram. It is empty for a frame that only continues an outer tunnel
    /// packet.
    extent: (u32, u32),
    next: Option<usize>,
}

struct Datagram {
    /// The first of its fragments to arrive.
    packet: Packet,
    side: usize,
    hash: Hash,
    since: Time,
    /// The frames, highest offset first.
    head: Option<usize>,
    frames: usize,
    received: u32,
    len: Option<u32>,
}

/// The result of adding a fragment.
pub enum Progress<F> {
    Held,
    /// The datagram is complete. This is its first fragment; the others are in the fragment chain.
    Whole(Arrival<F>, Assembled),
    /// The fragment and its chain must be dropped.
    Refused(Arrival<F>, DropReason),
}

pub struct Fragments<F> {
    hasher: Hasher,
    index: Index,
    datagrams: Slab<Datagram>,
    /// Each side's datagrams, oldest first.
    queues: Lists,
    /// How many buffers each side holds.
    side_buffers: Box<[usize]>,
    frames: Slab<Held<F>>,
    buffers: usize,
    max_buffers: usize,
    timeout: Duration,
}

impl<F: Frame> Fragments<F> {
    pub fn new(max_buffers: usize, sides: usize, timeout: Duration, hasher: Hasher) -> Self {
        // Every datagram holds at least one buffer.
        Self {
            hasher,
            index: Index::new(max_buffers),
            datagrams: Slab::with_capacity(max_buffers),
            queues: Lists::new(max_buffers, sides.max(1)),
            side_buffers: vec![0; sides.max(1)].into(),
            frames: Slab::with_capacity(max_buffers),
            buffers: 0,
            max_buffers,
            timeout,
        }
    }

    pub fn buffers(&self) -> usize {
        self.buffers
    }

    /// Adds a fragment, together with the frames in `fragment_chain` that continue its outer
    /// packet. Frames that are evicted or expire are passed to `discard`.
    pub fn add(
        &mut self,
        arrival: Arrival<F>,
        (packet, piece): (&Packet, Extent),
        fragment_chain: &mut Vec<Arrival<F>>,
        now: Time,
        mut discard: impl FnMut(Arrival<F>, DropReason, &Packet),
    ) -> Progress<F> {
        self.expire(now, &mut discard);
        let buffers = fragment_chain
            .iter()
            .chain([&arrival])
            .map(|a| a.frame.buffers())
            .sum::<usize>();
        if buffers > self.max_buffers {
            return Progress::Refused(arrival, DropReason::FragmentLimit);
        }
        let side = usize::from(arrival.from.0).min(self.side_buffers.len() - 1);
        while self.buffers + buffers > self.max_buffers {
            let held = |it: &usize| self.side_buffers[*it] + if *it == side { buffers } else { 0 };
            let heaviest = (0..self.side_buffers.len()).max_by_key(held);
            let Some(oldest) = heaviest.and_then(|side| self.queues.first(side)) else {
                return Progress::Refused(arrival, DropReason::FragmentLimit);
            };
            self.release(oldest as usize, |arrival, packet| {
                discard(arrival, DropReason::FragmentLimit, packet)
            });
        }
        let slot = self.slot_for(packet, side, now);
        if let Err(reason) = self.check(slot, piece, fragment_chain.len() + 1) {
            if reason != DropReason::FragmentDuplicate {
                self.release(slot, |arrival, packet| discard(arrival, reason, packet));
            }
            return Progress::Refused(arrival, reason);
        }
        for chained in fragment_chain.drain(..) {
            self.hold(slot, chained, (piece.start + 1, piece.start + 1));
        }
        let datagram = self.hold(slot, arrival, (piece.start, piece.end));
        if piece.is_last {
            datagram.len = Some(piece.end);
        }
        if datagram.len != Some(datagram.received) {
            return Progress::Held;
        }
        let assembled = Assembled {
            depth: packet.depth,
            payload_len: datagram.received,
        };
        self.release(slot, |arrival, _| fragment_chain.push(arrival));
        let first = fragment_chain
            .pop()
            .expect("a whole datagram has a first fragment");
        fragment_chain.reverse();
        Progress::Whole(first, assembled)
    }

    /// Drops the datagrams that have waited too long.
    pub fn expire(&mut self, now: Time, discard: &mut impl FnMut(Arrival<F>, DropReason, &Packet)) {
        for side in 0..self.side_buffers.len() {
            while let Some(oldest) = self.queues.first(side).map(|slot| slot as usize)
                && now.since(self.datagrams[oldest].since) > self.timeout
            {
                self.release(oldest, |arrival, packet| {
                    discard(arrival, DropReason::FragmentTimeout, packet)
                });
            }
        }
    }

    /// Finds or creates the slot of the datagram that `packet` belongs to.
    fn slot_for(&mut self, packet: &Packet, side: usize, now: Time) -> usize {
        let hash = self.hasher.hash(&packet.key);
        let matches_key = |slot: u32| self.datagrams[slot as usize].packet.key == packet.key;
        if let Some(slot) = self.index.find(hash, matches_key) {
            return slot as usize;
        }
        let slot = self.datagrams.insert(Datagram {
            packet: *packet,
            side,
            hash,
            since: now,
            head: None,
            frames: 0,
            received: 0,
            len: None,
        });
        self.index.insert(hash, slot as u32);
        self.queues.append(side, slot as u32);
        slot
    }

    /// Checks that `piece`, which arrived in `frames` frames, can join the datagram in `slot`.
    fn check(&self, slot: usize, piece: Extent, frames: usize) -> Result<(), DropReason> {
        let datagram = &self.datagrams[slot];
        for (start, end) in self.held(datagram.head).map(|at| self.frames[at].extent) {
            if (start, end) == (piece.start, piece.end) {
                return Err(DropReason::FragmentDuplicate);
            }
            let overlaps = start < end && start < piece.end && piece.start < end;
            if overlaps || piece.is_last && end > piece.end {
                return Err(DropReason::FragmentOverlap);
            }
        }
        if datagram
            .len
            .is_some_and(|len| piece.is_last || piece.end > len)
        {
            return Err(DropReason::FragmentOverlap);
        }
        (datagram.frames + frames <= MAX_FRAMES)
            .then_some(())
            .ok_or(DropReason::FragmentLimit)
    }

    fn held(&self, head: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(head, |at| self.frames[*at].next)
    }

    fn hold(&mut self, slot: usize, arrival: Arrival<F>, extent: (u32, u32)) -> &mut Datagram {
        let head = self.datagrams[slot].head;
        let before = self
            .held(head)
            .take_while(|at| self.frames[*at].extent.0 > extent.0)
            .last();
        let next = before.map_or(head, |at| self.frames[at].next);
        self.buffers += arrival.frame.buffers();
        self.side_buffers[self.datagrams[slot].side] += arrival.frame.buffers();
        let added = Some(self.frames.insert(Held {
            arrival,
            extent,
            next,
        }));

        let datagram = &mut self.datagrams[slot];
        match before {
            Some(at) => self.frames[at].next = added,
            None => datagram.head = added,
        }
        datagram.frames += 1;
        datagram.received += extent.1 - extent.0;
        datagram
    }

    /// Frees `slot`, and passes its frames to `take`, highest offset first.
    fn release(&mut self, slot: usize, mut take: impl FnMut(Arrival<F>, &Packet)) {
        let datagram = self.datagrams.remove(slot);
        self.queues.remove(slot as u32);
        self.index.remove(datagram.hash, slot as u32);
        let mut next = datagram.head;
        while let Some(held) = next.map(|at| self.frames.remove(at)) {
            self.buffers -= held.arrival.frame.buffers();
            self.side_buffers[datagram.side] -= held.arrival.frame.buffers();
            next = held.next;
            take(held.arrival, &datagram.packet);
        }
    }
}
