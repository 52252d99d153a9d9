//! The handshake, and a client's second try on the same ports.
//!
//! A SYN alone never replaces a live connection. It is remembered as a retry, and takes over only
//! when the server accepts it.

use super::state::{Handshake, Tcp};
use super::window::Half;
use crate::DropReason;
use crate::conntrack::role::Role;
use crate::wire::{Flags, Scale, Segment, Seq};

/// The longest SYN, with Fast Open data.
const MAX_SYN_LEN: u32 = 9216;

impl Tcp {
    pub(super) fn client_syn(&mut self, syn: &Segment) {
        // A retransmitted SYN may omit its Fast Open data.
        let is_known_retry = self.is_retry_answered_by(syn.end) && self.retry_scale == syn.scale;
        let client = &mut self.halves[Role::Client as usize];
        if self.handshake != Handshake::Done && client.acked == syn.seq + 1 {
            client.end = client.end.later(syn.end);
        } else if !is_known_retry {
            (self.retry_end, self.retry_scale) = (syn.end, syn.scale);
            self.flags |= Self::RETRYING;
        }
    }

    /// A simultaneous open (RFC 9293, 3.5).
    pub(super) fn server_syn(&mut self, syn: &Segment) -> Result<(), DropReason> {
        if self.handshake == Handshake::Sent {
            self.answer(syn);
            self.flags |= Self::SIMULTANEOUS;
        }
        self.has(Self::SIMULTANEOUS)
            .then_some(())
            .ok_or(DropReason::TcpState)
    }

    pub(super) fn server_syn_ack(
        &mut self,
        segment: &Segment,
        sent: [u64; 2],
    ) -> Result<(), DropReason> {
        let [client, server] = &mut self.halves;
        let is_answer = client.is_answered_by(segment.ack);
        match self.handshake {
            Handshake::Sent if is_answer => self.answer(segment),
            Handshake::Answered if is_answer && server.acked != segment.seq + 1 => {
                self.answer_again(segment);
            }
            Handshake::Answered if is_answer => server.end = server.end.later(segment.end),
            _ if self.is_retry_answered_by(segment.ack) && !self.is_duplicate(segment, sent) => {
                self.restart(segment);
            }
            Handshake::Sent
                if !self.has(Self::REUSED) && segment.ack.is_after(self.halves[0].end) =>
            {
                return Err(DropReason::TcpWindow);
            }
            // A duplicate, or the answer to an old SYN, which the client must receive so that it
            // can reset it.
            Handshake::Done => {}
            _ => self.flags |= Self::RESET_EXPECTED,
        }
        Ok(())
    }

    fn answer(&mut self, segment: &Segment) {
        let [client, server] = &mut self.halves;
        *server = Half::opening(segment);
        Half::synchronise(client, server);
        client.flags = Half::SEEN;
        self.flags &= !Self::RESUMED;
        self.handshake = Handshake::Answered;
    }

    /// A server that uses SYN cookies may answer each copy of a SYN with a different sequence
    /// number, and with or without scaling. The client's next segment shows which answer it
    /// accepted.
    fn answer_again(&mut self, segment: &Segment) {
        if !self.has(Self::RETRYING) {
            self.retry_end = segment.end;
        }
        self.halves[Role::Server as usize].flags &= !Half::SEEN;
        if segment.scale != Scale::ABSENT {
            self.halves.iter_mut().for_each(Half::assume_scaling);
        }
    }

    /// Whether `ack` proves that the client received a SYN-ACK. Only then does it know the server's
    /// sequence number, so a flood from forged addresses never completes a handshake.
    pub(super) fn completes_handshake(&self, ack: Seq) -> bool {
        let server = &self.halves[Role::Server as usize];
        let is_undecided = !server.has(Half::SEEN) && !self.has(Self::RETRYING);
        server.is_answered_by(ack) || is_undecided && ack == self.retry_end
    }

    fn is_retry_answered_by(&self, ack: Seq) -> bool {
        self.has(Self::RETRYING) && ack.is_between(self.retry_end - MAX_SYN_LEN, self.retry_end)
    }

    /// Whether both numbers of a SYN-ACK are ones that this connection has already used. A late
    /// copy of the first SYN and its answer must not restart the connection.
    fn is_duplicate(&self, syn_ack: &Segment, sent: [u64; 2]) -> bool {
        let [client, server] = &self.halves;
        self.handshake == Handshake::Done
            && !self.has(Self::PICKED_UP)
            && syn_ack.seq.is_between(server.first(sent[0]), server.end)
            && syn_ack.ack.is_between(client.first(sent[1]), client.end)
    }

    /// The server has accepted the client's other SYN, so the old connection is over.
    fn restart(&mut self, syn_ack: &Segment) {
        let syn = Segment {
            seq: syn_ack.ack - 1,
            end: self.retry_end,
            ack: Seq(0),
            window: u16::MAX,
            flags: Flags::SYN,
            scale: self.retry_scale,
        };
        *self = Self::new(&syn, false);
        self.answer(syn_ack);
    }

    /// Handles any segment without SYN that arrives before the server has answered.
    pub(super) fn before_answer(
        &mut self,
        sender: Role,
        segment: &Segment,
    ) -> Result<(), DropReason> {
        let (is_reset_expected, is_reused) =
            (self.has(Self::RESET_EXPECTED), self.has(Self::REUSED));
        let [client, server] = &mut self.halves;
        match (sender, segment.flags) {
            (Role::Server, Flags::RST_ACK) if client.is_answered_by(segment.ack) => {
                server.flags |= Half::SENT_RESET;
            }
            (Role::Server, Flags::RST_ACK)
                if !is_reused && segment.ack != Seq(0) && segment.ack.is_after(client.end) =>
            {
                return Err(DropReason::TcpWindow);
            }
            (Role::Server, Flags::RST | Flags::RST_ACK) => {}
            // From a server still in TIME-WAIT or holding a half-open connection.
            (Role::Server, Flags::ACK) => self.flags |= Self::RESET_EXPECTED,
            (Role::Server, _) => return Err(DropReason::TcpState),
            (Role::Client, Flags::RST | Flags::RST_ACK) if client.is_answered_by(segment.seq) => {
                client.flags |= Half::SENT_RESET;
            }
            (Role::Client, Flags::RST | Flags::RST_ACK) => {
                if !is_reset_expected && !is_reused && segment.seq.is_after(client.end) {
                    return Err(DropReason::TcpWindow);
                }
            }
            (Role::Client, _) => return Err(DropReason::OneWay),
        }
        Ok(())
    }

    /// Passes a segment that does not fit the connection but may belong to the client's second SYN.
    pub(super) fn during_retry(&mut self, sender: Role, segment: &Segment) -> Option<()> {
        let fits = match (sender, segment.flags) {
            (Role::Server, Flags::RST_ACK) => self.is_retry_answered_by(segment.ack),
            (Role::Client, Flags::RST | Flags::RST_ACK) => {
                self.has(Self::RESET_EXPECTED) || self.is_retry_answered_by(segment.seq)
            }
            // Once a handshake is done, the server's challenge to a SYN fits the window.
            (Role::Server, Flags::ACK)
                if self.has(Self::RETRYING) && self.handshake != Handshake::Done =>
            {
                self.flags |= Self::RESET_EXPECTED;
                true
            }
            _ => false,
        };
        fits.then_some(())
    }
}
