//! Remembers cut flows that were evicted from the table.
//!
//! A cut flow must keep dropping its packets until it times out, or the server's next packet could
//! open it in reverse. When its slot is needed, an eight-byte tombstone takes over that job.
//!
//! A tombstone leaves out the client's port, so one stands for all of a client's flows to one server
//! port. It is never overwritten before it expires. Each side has its own, and if those are used
//! up, that side's cut flows keep their slots.

use super::flow::Flow;
use super::hash::Hasher;
use crate::wire::{End, Key};
use crate::{DropReason, memory};

/// Tombstones for each slot of the flow table, all sides together.
const PER_SLOT: usize = 2;
/// How many neighbouring entries a tombstone may be in.
const WINDOW: usize = 16;

const REASONS: [DropReason; 3] = [
    DropReason::Revoked,
    DropReason::OwnerChanged,
    DropReason::Killed,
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
}

impl Tombstones {
    pub fn new(capacity: usize, sides: usize, hasher: Hasher) -> Self {
        let region_len = capacity * PER_SLOT / sides.max(1) + WINDOW;
        Self {
            hasher,
            entries: memory::table(region_len * sides.max(1), |_| Tombstone::default()),
            region_len,
            expires: 0,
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
        let (start, fingerprint) = self.locate(&flow.key, flow.opener);
        let window = &mut self.entries[start..start + WINDOW];
        let same = window
            .iter()
            .position(|it| it.tag & !REASON_BITS == fingerprint);
        let Some(at) = same.or_else(|| window.iter().position(|it| it.expires <= now)) else {
            return false;
        };
        let reason = REASONS.iter().position(|it| flow.ended == Some(*it));
        window[at] = Tombstone {
            tag: fingerprint | reason.unwrap_or(0) as u32,
            expires: expires.max(window[at].expires),
        };
        self.expires = self.expires.max(expires);
        true
    }

    /// Why a flow like `key`, opened by `client`, was cut.
    pub fn find(&self, key: &Key, client: End, now: u32) -> Option<DropReason> {
        let (start, fingerprint) = self.locate(key, client);
        let mut window = self.entries[start..start + WINDOW].iter();
        let found = window.find(|it| it.tag & !REASON_BITS == fingerprint && it.expires > now)?;
        REASONS.get((found.tag & REASON_BITS) as usize).copied()
    }
}
