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
    /// The unknown tag on each role's latest heartbeat, or zero. It is not accepted on other chunks
    /// until the heartbeat is answered, so a blind sender gains nothing by it.
    pub(super) probes: [u32; 2],
    /// Policy has allowed an INIT from the server, which will become the client if it completes
    /// the handshake.
    pub(super) is_reversing: bool,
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
            probes: [0, 0],
            is_reversing: false,
            phase: Phase::SctpOpening,
            is_picked_up: !first.is_init(),
        }
    }

    /// Whether the packet is part of a new association that the server opens, and so needs policy's
    /// permission in that direction. Two INITs that cross during a handshake are one association.
    pub fn is_restart_by_server(&self, sender: Role, chunks: &Chunks) -> bool {
        let is_collision = self.phase == Phase::SctpOpening && !self.is_picked_up;
        let is_init = chunks.is_init() && chunks.tag == 0 && !is_collision;
        let is_cookie = self.is_reversing
            && chunks.has(Chunks::COOKIE_ECHO)
            && chunks.tag != 0
            && self.accepts(Role::Server as usize, chunks.tag);
        sender == Role::Server && (is_init || is_cookie)
    }

    pub fn swap_roles(&mut self) {
        self.tags.reverse();
        self.offers.reverse();
        self.probes.reverse();
        self.is_reversing = false;
    }

    pub fn update(&mut self, sender: Role, chunks: &Chunks) -> Result<(), DropReason> {
        let (near, far) = (sender as usize, sender as usize ^ 1);
        if chunks.is_init() {
            if chunks.tag != 0 {
                return Err(DropReason::SctpTag);
            }
            self.is_reversing = self.is_restart_by_server(sender, chunks);
            self.offer(far, chunks.offered_tag);
            return Ok(());
        }
        if self.follow_new_tags(sender, chunks) {
            return Ok(());
        }
        if self.is_picked_up && self.tags[near] == 0 && !chunks.is_reflected {
            (self.tags[near], self.phase) = (chunks.tag, Phase::SctpEstablished);
        }
        let owner = if chunks.is_reflected { far } else { near };
        if chunks.tag == 0 || !self.accepts(owner, chunks.tag) {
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

    fn accepts(&self, role: usize, tag: u32) -> bool {
        tag == self.tags[role] || tag == self.offers[role]
    }

    /// A multihomed association may be set up again over another pair of addresses. This pair then
    /// sees the new tags first on a heartbeat and its answer. Returns whether the packet is one of
    /// those, or the ABORT with which a host answers a heartbeat that it does not know.
    fn follow_new_tags(&mut self, sender: Role, chunks: &Chunks) -> bool {
        let (near, far) = (sender as usize, sender as usize ^ 1);
        let probe = self.probes[far];
        if chunks.tag == 0 {
            return false;
        }
        if chunks.is_reflected {
            let is_unknown = chunks.tag == probe && !self.accepts(far, probe);
            return is_unknown && chunks.is_only(Chunks::ABORT);
        }
        if self.accepts(near, chunks.tag) {
            return false;
        }
        if chunks.is_only(Chunks::HEARTBEAT) && self.tags[near] != 0 {
            self.probes[near] = chunks.tag;
            return true;
        }
        let is_answer = chunks.has(Chunks::HEARTBEAT_ACK) && probe != 0;
        if is_answer {
            (self.offers, self.probes) = (self.tags, [0, 0]);
            (self.tags[near], self.tags[far]) = (chunks.tag, probe);
            self.phase = Phase::SctpEstablished;
        }
        is_answer
    }

    fn offer(&mut self, to: usize, tag: u32) {
        match self.tags[to] {
            0 => self.tags[to] = tag,
            known if known != tag => self.offers[to] = tag,
            _ => {}
        }
    }
}
