//! The state of a TCP connection, as far as a box in the middle can know it.
//!
//! Two questions are kept apart. A segment is *forwarded* if the hosts could have a use for it, which
//! includes the odd ones by which they recover from a reused port or a crash. It *changes the
//! state* only if it fits exactly. A segment that is dropped changes nothing.

mod opening;

use super::Phase;
use super::segment::{Flags, Scale, Segment, Seq};
use super::window::Half;
use crate::DropReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handshake {
    /// Only the client's SYN has been seen.
    Sent,
    Answered,
    Done,
}

/// Who sent a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Client,
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tcp {
    /// By [`Party`].
    pub(super) halves: [Half; 2],
    pub(super) handshake: Handshake,
    pub(super) marks: u8,
    /// The end and scale of a different SYN from the client. Either the client has started over,
    /// or it is a stray or forged; the server's answer will tell. Without one, the end of the server's
    /// latest SYN.
    retry_end: Seq,
    retry_scale: Scale,
}

impl Tcp {
    /// Some segments crossed unseen, so an acknowledgement may be for more than we know was sent.
    pub(super) const JOINED: u8 = 1;
    /// No sequence checks.
    pub(super) const LOOSE: u8 = 2;
    /// Both ends sent a bare SYN.
    const SIMULTANEOUS: u8 = 4;
    const RETRYING: u8 = 8;
    /// The server answered a SYN from some earlier connection's state, so a reset is due.
    const PROVOKED: u8 = 16;
    /// Both ends were seen, but by another process.
    const RESUMED: u8 = 32;
    /// It replaced a connection on the same ports, whose last segments may still be on their way.
    const REUSED: u8 = 64;

    /// The state after a flow's first segment: a SYN, or anything in mid-stream.
    pub fn new(first: &Segment, is_loose: bool) -> Self {
        let mut tcp = Self::from_parts([Half::opening(first), Half::default()], Handshake::Sent, 0);
        if is_loose || first.flags != Flags::SYN {
            tcp.halves = [Half::unknown(); 2];
            tcp.handshake = Handshake::Done;
            tcp.marks = Self::JOINED | if is_loose { Self::LOOSE } else { 0 };
            tcp.learn(Party::Client, first);
        }
        tcp
    }

    /// A stored state. A retry is not stored: the client will send its SYN again.
    pub(super) fn from_parts(halves: [Half; 2], handshake: Handshake, marks: u8) -> Self {
        Self {
            halves,
            handshake,
            marks: marks & !Self::RETRYING,
            retry_end: Seq(0),
            retry_scale: Scale::ABSENT,
        }
    }

    /// Takes over a stored state. Any amount may have been sent since, so each end's numbers are
    /// learned again from its next segment.
    pub(super) fn resume(&mut self) {
        if self.handshake != Handshake::Sent && self.halves.iter().all(|half| half.has(Half::SEEN))
        {
            (self.handshake, self.marks) =
                (Handshake::Done, self.marks | Self::JOINED | Self::RESUMED);
        }
        if self.has(Self::RESUMED) {
            for half in &mut self.halves {
                (half.marks, half.window) = (half.marks & !Half::SEEN, u16::MAX);
            }
        }
    }

    fn has(&self, mark: u8) -> bool {
        self.marks & mark != 0
    }

    pub fn phase(&self) -> Phase {
        let both = |mark| self.halves.iter().all(|half| half.has(mark));
        let either = |mark| self.halves.iter().any(|half| half.has(mark));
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

    /// Whether the client is only the end that happened to speak first.
    pub fn has_guessed_roles(&self) -> bool {
        self.has(Self::JOINED)
    }

    pub fn note_reuse(&mut self) {
        self.marks |= Self::REUSED;
    }

    pub fn swap_roles(&mut self) {
        self.halves.reverse();
    }

    /// The sender's half, then the receiver's.
    fn sides(&mut self, sender: Party) -> (&mut Half, &mut Half) {
        let [client, server] = &mut self.halves;
        match sender {
            Party::Client => (client, server),
            Party::Server => (server, client),
        }
    }

    /// Takes in a plain ACK or data segment of an established connection, if it is strictly inside
    /// the window. One that is only near it is left to [`Tcp::update`].
    #[inline(always)]
    pub fn advance(&mut self, sender: Party, segment: &Segment) -> bool {
        if self.halves[0].marks & self.halves[1].marks & Half::SEEN == 0 {
            return false;
        }
        let (near, far) = (sender as usize, sender as usize ^ 1);
        let (sending, receiving) = (&self.halves[near], &self.halves[far]);
        let fits = segment.seq.is_between(sending.acked, sending.limit)
            && segment.ack.is_between(receiving.acked, receiving.end);
        if fits {
            let limit = self.halves[near].send(segment);
            let receiving = &mut self.halves[far];
            (receiving.acked, receiving.limit) = (segment.ack, receiving.limit.later(limit));
        }
        fits
    }

    /// Decides on any segment of this connection.
    pub fn update(
        &mut self,
        sender: Party,
        segment: &Segment,
        sent: [u64; 2],
    ) -> Result<(), DropReason> {
        if !segment.flags.is_possible() {
            return Err(DropReason::TcpFlags);
        }
        if self.has(Self::LOOSE) {
            match (segment.flags, sender) {
                (Flags::SYN, Party::Client) => *self = Self::new(segment, true),
                _ => self.learn(sender, segment),
            }
            return Ok(());
        }
        match (segment.flags, sender) {
            (Flags::SYN, Party::Client) => self.client_syn(segment),
            (Flags::SYN, Party::Server) => return self.server_syn(segment),
            (Flags::SYN_ACK, Party::Server) => return self.server_syn_ack(segment, sent),
            (Flags::SYN_ACK, Party::Client)
                if !self.has(Self::SIMULTANEOUS) && self.handshake != Handshake::Answered =>
            {
                return Err(DropReason::TcpState);
            }
            _ => {
                let verdict = match (self.handshake, segment.flags.has(Flags::RST)) {
                    (Handshake::Sent, _) => self.before_answer(sender, segment),
                    (_, true) => self.reset(sender, segment, sent[0]),
                    (_, false) => self.data(sender, segment, sent),
                };
                return verdict.or_else(|reason| self.during_retry(sender, segment).ok_or(reason));
            }
        }
        Ok(())
    }

    /// A reset ends the flow only if the receiver could be waiting for exactly its number
    /// (RFC 5961, 3.2). One merely near passes, and draws an ACK that a true sender resets again.
    fn reset(&mut self, sender: Party, segment: &Segment, sent: u64) -> Result<(), DropReason> {
        let (phase, is_joined) = (self.phase(), self.has(Self::JOINED));
        let (sending, receiving) = self.sides(sender);
        if !sending.has(Half::SEEN) && segment.seq != sending.end {
            // There is nothing to check it against, and a blind one must not end the flow.
            return Ok(());
        }
        let oldest = match phase {
            Phase::TcpEstablished if !is_joined && !sending.has(Half::DOUBTFUL_RESET) => {
                sending.acked
            }
            _ => sending.oldest(receiving, sent),
        };
        let acks_too_much = segment.flags.has(Flags::ACK)
            && segment.ack != Seq(0)
            && segment.ack.is_after(receiving.end);
        if acks_too_much && phase == Phase::TcpEstablished && !is_joined {
            return Err(DropReason::TcpWindow);
        }
        let fin = u32::from(sending.has(Half::SENT_FIN));
        if segment.seq.is_between(sending.acked - fin, sending.end) {
            sending.marks |= Half::SENT_RESET;
            self.marks &= !Self::RETRYING;
            return Ok(());
        }
        let is_over = matches!(
            phase,
            Phase::TcpClosing | Phase::TcpTimeWait | Phase::TcpReset
        );
        let is_near = segment.seq.is_between(oldest, sending.newest(receiving));
        (is_over || is_near)
            .then_some(())
            .ok_or(DropReason::TcpWindow)
    }

    fn data(&mut self, sender: Party, segment: &Segment, sent: [u64; 2]) -> Result<(), DropReason> {
        let is_joined = self.has(Self::JOINED);
        let is_third = self.handshake == Handshake::Answered && sender == Party::Client;
        let completes = is_third && self.is_proof(segment.ack);
        let (sending, receiving) = self.sides(sender);
        let newest_ack = receiving.end + if is_joined { sending.slack() } else { 0 };
        let seq_fits = segment.seq.is_between(
            sending.oldest(receiving, sent[0]),
            sending.newest(receiving),
        );
        let ack_fits = segment
            .ack
            .is_between(receiving.oldest(sending, sent[1]), newest_ack);
        if sending.has(Half::SEEN) && !seq_fits || receiving.has(Half::SEEN) && !ack_fits {
            if !is_joined || sending.has(Half::SEEN) && receiving.has(Half::SEEN) {
                return Err(DropReason::TcpWindow);
            }
            // One end's word is all we had, and that may have been a stray or a forgery.
            sending.marks &= !Half::SEEN;
            receiving.marks &= !Half::SEEN;
        }
        if is_third && !completes && !receiving.has(Half::SEEN) {
            // A guess, or a cookie that we did not keep. The server's next segment will tell.
            sending.end = sending.end.later(segment.end);
            return Ok(());
        }
        self.learn(sender, segment);
        if completes {
            self.halves[Party::Server as usize].marks |= Half::SEEN;
            self.handshake = Handshake::Done;
            self.marks &= !Self::PROVOKED;
        }
        Ok(())
    }

    /// Takes in a segment that passes.
    fn learn(&mut self, sender: Party, segment: &Segment) {
        let (sending, receiving) = self.sides(sender);
        if !sending.has(Half::SEEN) {
            sending.adopt(segment.seq);
            sending.marks |= Half::SEEN;
        }
        if segment.flags.has(Flags::RST) {
            sending.marks |= Half::SENT_RESET;
            return;
        }
        if !segment.flags.has(Flags::ACK) {
            return;
        }
        if !receiving.has(Half::SEEN) {
            receiving.adopt(segment.ack);
        }
        // An end that makes progress after its reset did not send it: it was forged, and the
        // receiver saw through it by a checksum or timestamp that we do not read.
        let is_progress =
            segment.end.is_after(sending.end) || segment.ack.is_after(receiving.acked);
        if is_progress && sending.has(Half::SENT_RESET) {
            sending.marks = sending.marks & !Half::SENT_RESET | Half::DOUBTFUL_RESET;
        }
        if segment.flags.has(Flags::FIN) {
            sending.marks |= Half::SENT_FIN;
        }
        let is_syn = segment.flags.has(Flags::SYN);
        let window = if is_syn { 0 } else { segment.window };
        receiving.hear(segment.ack, sending.send(&Segment { window, ..*segment }));
        receiving.end = receiving.end.later(segment.ack);
    }
}
