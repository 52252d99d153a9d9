//! Remembers cut flows that were evicted from the table.
//!
//! A cut flow must keep dropping its packets until it times out, or the server's next packet could
//! open it in reverse. When its slot is needed, an eight-byte tombstone takes over that job.
//!
//! A tombstone leaves out the client's port, so one stands for all of a client's flows to one server
//! port. It is never overwritten before it expires. Each side has its own, and if those are used
//! up, that side's cut flows keep their slots.
//!
//! A tombstone depends on this process's hash key. To outlive a restart, the flow that made or
//! extended it is queued for the daemon to save.

use std::collections::VecDeque;

use super::flow::Flow;
use super::hash::Hasher;
use crate::wire::{End, Key};
use crate::{DropReason, memory};

/// Tombstones for each slot of the flow table, all sides together.
const PER_SLOT: usize = 2;
/// How many neighbouring entries a tombstone may be in.
const WINDOW: usize = 16;
/// How many of one side's flows may wait to be saved.
const MAX_UNSAVED: usize = 1024;

const REASONS: [DropReason; 4] = [
    DropReason::Revoked,
    DropReason::OwnerChanged,
    DropReason::Killed,
    DropReason::Blocked,
];
const REASON_BITS: u32 = 0b11;

#[derive(Clone, Copy, Default)]
struct Tombstone {
    /// The key's fingerprint, with a position in [`REASONS`] in its low bits.
    tag: u32,
    /// The first second at which it no longer applies.
    expires: u32,
}

pub struct Tombstones {
    hasher: Hasher,
    /// One region for each side.
    entries: Box<[Tombstone]>,
    region_len: usize,
    /// When the last tombstone expires.
    expires: u32,
    /// By side, oldest first.
    unsaved: Box<[VecDeque<Flow>]>,
    /// Something empties `unsaved`, so a full queue is worth waiting for.
    has_reader: bool,
}

impl Tombstones {
    pub fn new(capacity: usize, sides: usize, hasher: Hasher) -> Self {
        let region_len = capacity * PER_SLOT / sides.max(1) + WINDOW;
        Self {
            hasher,
            entries: memory::table(region_len * sides.max(1), |_| Tombstone::default()),
            region_len,
            expires: 0,
            unsaved: (0..sides.max(1))
                .map(|_| VecDeque::with_capacity(MAX_UNSAVED))
                .collect(),
            has_reader: false,
        }
    }

    #[inline]
    pub fn is_empty(&self, now: u32) -> bool {
        now >= self.expires
    }

    /// The start of the window, and the fingerprint, for the flows like `key` that `client` opened.
    fn locate(&self, key: &Key, client: End) -> (usize, u32) {
        let mut key = *key;
        if key.protocol().has_ports() {
            key.ports[client.index()] = 0;
        }
        // The bits above the VLAN ids are free.
        key.vlans |= u32::from(client.0) << 24;
        let hash = self.hasher.hash(&key);
        let region = usize::from(key.side(client).0) * self.region_len;
        let region = region.min(self.entries.len() - self.region_len);
        let start = region + hash.among(self.region_len - WINDOW + 1);
        (start, hash.fingerprint() & !REASON_BITS)
    }

    /// Records a cut flow until the second `expires`. Returns false if there is no room.
    #[cold]
    pub fn insert(&mut self, flow: &Flow, expires: u32, now: u32) -> bool {
        let Some((at, fingerprint)) = self.entry_for(flow, now) else {
            return false;
        };
        if expires > self.entries[at].expires {
            let side = usize::from(flow.side().0).min(self.unsaved.len() - 1);
            if self.unsaved[side].len() < MAX_UNSAVED {
                self.unsaved[side].push_back(*flow);
            } else if self.has_reader {
                return false;
            }
        }
        self.write((at, fingerprint), flow, expires);
        true
    }

    /// As [`Tombstones::insert`], for a flow that is saved already.
    pub fn restore(&mut self, flow: &Flow, expires: u32, now: u32) {
        if let Some(entry) = self.entry_for(flow, now) {
            self.write(entry, flow, expires);
        }
    }

    /// Removes the unsaved flows of `side` while `take` accepts them. True if none is left.
    pub fn take_unsaved(&mut self, side: usize, mut take: impl FnMut(&Flow) -> bool) -> bool {
        self.has_reader = true;
        let queue = &mut self.unsaved[side];
        while queue.front().is_some_and(&mut take) {
            queue.pop_front();
        }
        queue.is_empty()
    }

    /// The position of the tombstone for `flow`, or else of an expired one, and the fingerprint.
    fn entry_for(&self, flow: &Flow, now: u32) -> Option<(usize, u32)> {
        let (start, fingerprint) = self.locate(&flow.key, flow.opener);
        let window = &self.entries[start..start + WINDOW];
        let same = window
            .iter()
            .position(|it| it.tag & !REASON_BITS == fingerprint);
        let at = same.or_else(|| window.iter().position(|it| it.expires <= now))?;
        Some((start + at, fingerprint))
    }

    fn write(&mut self, (at, fingerprint): (usize, u32), flow: &Flow, expires: u32) {
        let reason = REASONS.iter().position(|it| flow.ended == Some(*it));
        self.entries[at] = Tombstone {
            tag: fingerprint | reason.unwrap_or(0) as u32,
            expires: expires.max(self.entries[at].expires),
        };
        self.expires = self.expires.max(expires);
    }

    /// Why a flow like `key`, opened by `client`, was cut.
    pub fn find(&self, key: &Key, client: End, now: u32) -> Option<DropReason> {
        let (start, fingerprint) = self.locate(key, client);
        let mut window = self.entries[start..start + WINDOW].iter();
        let found = window.find(|it| it.tag & !REASON_BITS == fingerprint && it.expires > now)?;
        REASONS.get((found.tag & REASON_BITS) as usize).copied()
    }
}
