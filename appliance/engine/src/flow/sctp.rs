//! The state of an SCTP association (RFC 9260): the verification tag that each end must present.

use super::{Party, Phase};
use crate::DropReason;

/// What an SCTP packet says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunks {
    tag: u32,
    /// The tag that an INIT or INIT ACK asks the other end to use.
    pub offered_tag: u32,
    /// A bit for each low chunk type present.
    kinds: u16,
    /// The T bit: the sender has no tag of its own left, and returns the receiver's.
    is_reflected: bool,
}

impl Chunks {
    pub const INIT: u8 = 1;
    pub const INIT_ACK: u8 = 2;
    const HEARTBEAT: u8 = 4;
    const ABORT: u8 = 6;
    const COOKIE_ECHO: u8 = 10;
    const COOKIE_ACK: u8 = 11;
    const SHUTDOWN_COMPLETE: u8 = 14;

    pub fn new(tag: u32) -> Self {
        Self {
            tag,
            offered_tag: 0,
            kinds: 0,
            is_reflected: false,
        }
    }

    pub fn add(&mut self, kind: u8, flags: u8) {
        self.kinds |= 1u16.checked_shl(kind.into()).unwrap_or(0);
        self.is_reflected |=
            matches!(kind, Self::ABORT | Self::SHUTDOWN_COMPLETE) && flags & 1 != 0;
    }

    fn has(&self, kind: u8) -> bool {
        self.kinds & 1 << kind != 0
    }

    pub fn is_init(&self) -> bool {
        self.has(Self::INIT)
    }

    /// A heartbeat is how a multi-homed association starts to use another pair of addresses.
    pub fn can_open(&self) -> bool {
        self.is_init() && self.tag == 0 || self.kinds == 1 << Self::HEARTBEAT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sctp {
    /// The tag on packets from each [`Party`], or zero while it is unknown.
    pub(super) tags: [u32; 2],
    /// A later offer, from a repeated INIT, a collision or a restart. The cookie exchange settles
    /// which tag holds.
    pub(super) offers: [u32; 2],
    pub(super) phase: Phase,
    /// No INIT was seen, so the server's tag is learned from its first packet.
    pub(super) is_joined: bool,
}

impl Sctp {
    /// The state after a packet that [can open](Chunks::can_open) a flow.
    pub fn new(first: &Chunks) -> Self {
        Self {
            tags: [first.tag, first.offered_tag],
            offers: [0, 0],
            phase: Phase::SctpOpening,
            is_joined: !first.is_init(),
        }
    }

    pub fn update(&mut self, sender: Party, chunks: &Chunks) -> Result<(), DropReason> {
        let (near, far) = (sender as usize, sender as usize ^ 1);
        if chunks.is_init() {
            if chunks.tag != 0 {
                return Err(DropReason::SctpTag);
            }
            self.offer(far, chunks.offered_tag);
            return Ok(());
        }
        if self.is_joined && self.tags[near] == 0 && !chunks.is_reflected {
            (self.tags[near], self.phase) = (chunks.tag, Phase::SctpEstablished);
        }
        let owner = if chunks.is_reflected { far } else { near };
        if chunks.tag == 0 || ![self.tags[owner], self.offers[owner]].contains(&chunks.tag) {
            return Err(DropReason::SctpTag);
        }
        if chunks.has(Chunks::INIT_ACK) {
            self.offer(far, chunks.offered_tag);
        }
        if (chunks.has(Chunks::COOKIE_ECHO) || chunks.has(Chunks::COOKIE_ACK))
            && chunks.tag != self.tags[near]
        {
            // The old tag stays acceptable, for packets that are still on their way.
            (self.tags[near], self.offers[near]) = (chunks.tag, self.tags[near]);
        }
        if chunks.has(Chunks::ABORT) || chunks.has(Chunks::SHUTDOWN_COMPLETE) {
            self.phase = Phase::SctpClosed;
        } else if chunks.has(Chunks::COOKIE_ACK) && self.phase == Phase::SctpOpening {
            self.phase = Phase::SctpEstablished;
        }
        Ok(())
    }

    fn offer(&mut self, to: usize, tag: u32) {
        match self.tags[to] {
            0 => self.tags[to] = tag,
            known if known != tag => self.offers[to] = tag,
            _ => {}
        }
    }
}
