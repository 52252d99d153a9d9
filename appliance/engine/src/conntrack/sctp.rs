//! The state of an SCTP association (RFC 9260): the verification tag that each end must present.

use super::phase::Phase;
use super::role::Role;
use crate::DropReason;
use crate::wire::Chunks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sctp {
    /// The tag on packets from each [`Role`], or zero while it is unknown.
    pub(super) tags: [u32; 2],
    /// A second acceptable tag, from a repeated INIT, a collision or a restart. The cookie exchange
    /// decides which one is current.
    pub(super) offers: [u32; 2],
    pub(super) phase: Phase,
    /// No INIT was seen, so the server's tag is learned from its first packet.
    pub(super) is_picked_up: bool,
}

impl Sctp {
    /// The state after a packet that [can open](Chunks::can_open) a flow.
    pub fn new(first: &Chunks) -> Self {
        Self {
            tags: [first.tag, first.offered_tag],
            offers: [0, 0],
            phase: Phase::SctpOpening,
            is_picked_up: !first.is_init(),
        }
    }

    pub fn update(&mut self, sender: Role, chunks: &Chunks) -> Result<(), DropReason> {
        let (near, far) = (sender as usize, sender as usize ^ 1);
        if chunks.is_init() {
            if chunks.tag != 0 {
                return Err(DropReason::SctpTag);
            }
            self.offer(far, chunks.offered_tag);
            return Ok(());
        }
        if self.is_picked_up && self.tags[near] == 0 && !chunks.is_reflected {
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
            // The old tag stays acceptable, for packets that are still in flight.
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
