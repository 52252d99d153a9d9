//! Checks a segment against its connection.

use super::state::{Handshake, Tcp};
use super::window::Half;
use crate::DropReason;
use crate::conntrack::phase::Phase;
use crate::conntrack::role::Role;
use crate::wire::{Flags, Segment, Seq};

impl Tcp {
    /// The fast path: applies a plain ACK or data segment of an established connection if it is
    /// strictly inside the window. Any other is left to [`Tcp::update`].
    #[inline(always)]
    pub fn advance(&mut self, sender: Role, segment: &Segment) -> bool {
        if self.halves[0].flags & self.halves[1].flags & Half::SEEN == 0 {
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

    /// Checks any segment of this connection, and applies it if it passes.
    pub fn update(
        &mut self,
        sender: Role,
        segment: &Segment,
        sent: [u64; 2],
    ) -> Result<(), DropReason> {
        if !segment.flags.is_possible() {
            return Err(DropReason::TcpFlags);
        }
        if self.has(Self::LOOSE) {
            match (segment.flags, sender) {
                (Flags::SYN, Role::Client) => *self = Self::new(segment, true),
                _ => self.learn(sender, segment),
            }
            return Ok(());
        }
        match (segment.flags, sender) {
            (Flags::SYN, Role::Client) => self.client_syn(segment),
            (Flags::SYN, Role::Server) => return self.server_syn(segment),
            (Flags::SYN_ACK, Role::Server) => return self.server_syn_ack(segment, sent),
            (Flags::SYN_ACK, Role::Client)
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

    /// A reset ends the flow only if the receiver could be expecting exactly its sequence number
    /// (RFC 5961, 3.2). One that is only near the window is forwarded: the receiver answers with a
    /// challenge ACK, and a real sender then resets with the exact number.
    fn reset(&mut self, sender: Role, segment: &Segment, sent: u64) -> Result<(), DropReason> {
        let (phase, is_picked_up) = (self.phase(), self.has(Self::PICKED_UP));
        let (sending, receiving) = self.sides(sender);
        if !sending.has(Half::SEEN) && segment.seq != sending.end {
            // The sequence number cannot be checked, and a blind reset must not end the flow.
            return Ok(());
        }
        let oldest = match phase {
            Phase::TcpEstablished if !is_picked_up && !sending.has(Half::DOUBTFUL_RESET) => {
                sending.acked
            }
            _ => sending.oldest(receiving, sent),
        };
        let acks_too_much = segment.flags.has(Flags::ACK)
            && segment.ack != Seq(0)
            && segment.ack.is_after(receiving.end);
        if acks_too_much && phase == Phase::TcpEstablished && !is_picked_up {
            return Err(DropReason::TcpWindow);
        }
        let fin = u32::from(sending.has(Half::SENT_FIN));
        if segment.seq.is_between(sending.acked - fin, sending.end) {
            sending.flags |= Half::SENT_RESET;
            self.flags &= !Self::RETRYING;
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

    fn data(&mut self, sender: Role, segment: &Segment, sent: [u64; 2]) -> Result<(), DropReason> {
        let is_picked_up = self.has(Self::PICKED_UP);
        let is_third = self.handshake == Handshake::Answered && sender == Role::Client;
        let completes = is_third && self.completes_handshake(segment.ack);
        let (sending, receiving) = self.sides(sender);
        let newest_ack = receiving.end + if is_picked_up { sending.slack() } else { 0 };
        let seq_fits = segment.seq.is_between(
            sending.oldest(receiving, sent[0]),
            sending.newest(receiving),
        );
        let ack_fits = segment
            .ack
            .is_between(receiving.oldest(sending, sent[1]), newest_ack);
        if sending.has(Half::SEEN) && !seq_fits || receiving.has(Half::SEEN) && !ack_fits {
            if !is_picked_up || sending.has(Half::SEEN) && receiving.has(Half::SEEN) {
                return Err(DropReason::TcpWindow);
            }
            // The numbers came from one end only, perhaps from a stray or forged segment. Learn
            // them again.
            sending.flags &= !Half::SEEN;
            receiving.flags &= !Half::SEEN;
        }
        if is_third && !completes && !receiving.has(Half::SEEN) {
            // The ACK is a guess, or answers a SYN cookie that was not kept. The server's next
            // segment will show which.
            sending.end = sending.end.later(segment.end);
            return Ok(());
        }
        self.learn(sender, segment);
        if completes {
            self.halves[Role::Server as usize].flags |= Half::SEEN;
            self.handshake = Handshake::Done;
            self.flags &= !Self::RESET_EXPECTED;
        }
        Ok(())
    }
}
