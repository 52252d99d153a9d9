//! The stored state of a TCP connection, and the phase that follows from it.

use super::window::Half;
use crate::conntrack::phase::Phase;
use crate::conntrack::role::Role;
use crate::wire::{Flags, Scale, Segment, Seq};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    /// Only the client's SYN has been seen.
    Sent,
    Answered,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tcp {
    /// By [`Role`].
    pub halves: [Half; 2],
    pub handshake: Handshake,
    pub flags: u8,
    /// While `RETRYING`, the end and scale of a second, different SYN from the client. The server's
    /// answer shows whether the client restarted or the SYN was stray or forged. Otherwise, the end
    /// of the server's latest SYN.
    pub(super) retry_end: Seq,
    pub(super) retry_scale: Scale,
}

impl Tcp {
    /// Some segments were not seen, so an ACK may cover more than is known to have been sent.
    pub const PICKED_UP: u8 = 1;
    /// No sequence checks.
    pub const LOOSE: u8 = 2;
    /// Both ends sent a bare SYN.
    pub(super) const SIMULTANEOUS: u8 = 4;
    pub(super) const RETRYING: u8 = 8;
    /// The server answered a SYN from an earlier connection's state, so the client will send a
    /// reset.
    pub(super) const RESET_EXPECTED: u8 = 16;
    /// The state was imported from another process, which saw both ends or only a SYN.
    pub(super) const RESUMED: u8 = 32;
    /// The flow replaced one on the same ports, whose last segments may still be in flight.
    pub(super) const REUSED: u8 = 64;
    /// It was `PICKED_UP` before it was first `RESUMED`.
    const FIRST_SEEN_IN_MID_STREAM: u8 = 128;

    /// The state after a flow's first segment: a SYN, or anything in mid-stream.
    #[inline]
    pub fn new(first: &Segment, is_loose: bool) -> Self {
        let mut tcp = Self::from_parts([Half::opening(first), Half::default()], Handshake::Sent, 0);
        if is_loose || first.flags != Flags::SYN {
            tcp.halves = [Half::unknown(); 2];
            tcp.handshake = Handshake::Done;
            tcp.flags = Self::PICKED_UP | if is_loose { Self::LOOSE } else { 0 };
            tcp.learn(Role::Client, first);
        }
        tcp
    }

    /// Rebuilds a stored state. A retry is not stored, because the client will send its SYN again.
    pub fn from_parts(halves: [Half; 2], handshake: Handshake, flags: u8) -> Self {
        Self {
            halves,
            handshake,
            flags: flags & !Self::RETRYING,
            retry_end: Seq(0),
            retry_scale: Scale::ABSENT,
        }
    }

    /// Prepares an imported state for use. Any amount of data may have been sent since it was
    /// stored, so each end's sequence numbers are learned again from its next segment.
    pub fn resume(&mut self) {
        if self.was_first_seen_in_mid_stream() {
            self.flags |= Self::FIRST_SEEN_IN_MID_STREAM;
        }
        if self.handshake != Handshake::Sent && self.halves.iter().all(|half| half.has(Half::SEEN))
        {
            (self.handshake, self.flags) = (
                Handshake::Done,
                self.flags | Self::PICKED_UP | Self::RESUMED,
            );
        }
        if self.handshake == Handshake::Sent {
            self.flags |= Self::RESUMED;
        } else if self.has(Self::RESUMED) {
            for half in &mut self.halves {
                (half.flags, half.window) = (half.flags & !Half::SEEN, u16::MAX);
            }
        }
    }

    /// Whether only its SYN was stored, so that the handshake may have finished unseen.
    pub fn was_resumed_unanswered(&self) -> bool {
        self.handshake == Handshake::Sent && self.has(Self::RESUMED)
    }

    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn phase(&self) -> Phase {
        let both = |flag| self.halves.iter().all(|half| half.has(flag));
        let either = |flag| self.halves.iter().any(|half| half.has(flag));
        if either(Half::SENT_RESET) && !self.has(Self::RETRYING) {
            Phase::TcpReset
        } else if self.handshake != Handshake::Done
            || !(both(Half::SEEN) || self.has(Self::RESUMED))
            || either(Half::SENT_RESET)
        {
            Phase::TcpOpening
        } else if !either(Half::SENT_FIN) {
            Phase::TcpEstablished
        } else if !both(Half::SENT_FIN) {
            Phase::TcpHalfClosed
        } else if self.halves.iter().any(|half| half.acked != half.end) {
            Phase::TcpClosing
        } else {
            Phase::TcpTimeWait
        }
    }

    /// Whether the flow was picked up in mid-stream, so that the first sender was assumed to be the
    /// client.
    pub fn has_guessed_roles(&self) -> bool {
        self.has(Self::PICKED_UP)
    }

    /// Whether the roles were guessed, here or by the process that saved the flow.
    pub fn was_first_seen_in_mid_stream(&self) -> bool {
        self.has(Self::PICKED_UP) && !self.has(Self::RESUMED)
            || self.has(Self::FIRST_SEEN_IN_MID_STREAM)
    }

    pub fn note_reuse(&mut self) {
        self.flags |= Self::REUSED;
    }

    pub fn swap_roles(&mut self) {
        self.halves.reverse();
    }

    /// The sender's half, then the receiver's.
    pub(super) fn sides(&mut self, sender: Role) -> (&mut Half, &mut Half) {
        let [client, server] = &mut self.halves;
        match sender {
            Role::Client => (client, server),
            Role::Server => (server, client),
        }
    }

    /// Updates the state from a segment that is being forwarded.
    pub(super) fn learn(&mut self, sender: Role, segment: &Segment) {
        let (sending, receiving) = self.sides(sender);
        if !sending.has(Half::SEEN) {
            sending.adopt(segment.seq);
            sending.flags |= Half::SEEN;
        }
        if segment.flags.has(Flags::RST) {
            sending.flags |= Half::SENT_RESET;
            return;
        }
        if !segment.flags.has(Flags::ACK) {
            return;
        }
        if !receiving.has(Half::SEEN) {
            receiving.adopt(segment.ack);
        }
        // If an end makes progress after its reset, the reset was forged. The receiver ignored it
        // because of a checksum or timestamp, which picket does not check.
        let is_progress =
            segment.end.is_after(sending.end) || segment.ack.is_after(receiving.acked);
        if is_progress && sending.has(Half::SENT_RESET) {
            sending.flags = sending.flags & !Half::SENT_RESET | Half::DOUBTFUL_RESET;
        }
        if segment.flags.has(Flags::FIN) {
            sending.flags |= Half::SENT_FIN;
        }
        let is_syn = segment.flags.has(Flags::SYN);
        let window = if is_syn { 0 } else { segment.window };
        receiving.receive_ack(segment.ack, sending.send(&Segment { window, ..*segment }));
        receiving.end = receiving.end.later(segment.ack);
    }
}
