//! The state of a TCP connection, as far as a box in the middle can know it.
//!
//! Two questions are kept apart. A segment is *forwarded* if the hosts could have a use for it, which
//! includes the odd ones by which they recover from a reused port or a crash. It *changes the
//! state* only if it fits exactly. A segment that is dropped changes nothing.

use super::Phase;
use super::segment::{Flags, Scale, Segment, Seq};
use super::window::Half;
use crate::Reason;

/// The longest SYN, with Fast Open data.
const MAX_SYN_LEN: u32 = 9216;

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
    /// or it is a stray or forged; the server's answer will tell.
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

    /// The sender's half, then the receiver's.
    fn sides(&mut self, sender: Party) -> (&mut Half, &mut Half) {
        let [client, server] = &mut self.halves;
        match sender {
            Party::Client => (client, server),
            Party::Server => (server, client),
        }
    }

    /// Takes in a plain ACK or data segment of an established connection, if it is in bounds.
    /// `sent` is how many bytes the sender and the receiver have sent.
    #[inline(always)]
    pub fn advance(&mut self, sender: Party, segment: &Segment, sent: [u64; 2]) -> bool {
        let (near, far) = (sender as usize, sender as usize ^ 1);
        let (mut sending, mut receiving) = (self.halves[near], self.halves[far]);
        let fits = sending.marks & receiving.marks & Half::SEEN != 0
            && segment.seq.is_between(
                sending.oldest(&receiving, sent[0]),
                sending.newest(&receiving),
            )
            && segment
                .ack
                .is_between(receiving.oldest(&sending, sent[1]), receiving.end);
        if fits {
            sending.advance(&mut receiving, segment);
            (self.halves[near], self.halves[far]) = (sending, receiving);
        }
        fits
    }

    /// Decides on any segment of this connection.
    pub fn update(
        &mut self,
        sender: Party,
        segment: &Segment,
        sent: [u64; 2],
    ) -> Result<(), Reason> {
        if !segment.flags.is_possible() {
            return Err(Reason::TcpFlags);
        }
        if self.has(Self::LOOSE) {
            self.learn(sender, segment);
            return Ok(());
        }
        match (segment.flags, sender) {
            (Flags::SYN, Party::Client) => self.client_syn(segment),
            (Flags::SYN, Party::Server) => return self.server_syn(segment),
            (Flags::SYN_ACK, Party::Server) => return self.server_syn_ack(segment, sent),
            (Flags::SYN_ACK, Party::Client) if !self.has(Self::SIMULTANEOUS) => {
                return Err(Reason::TcpState);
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

    fn client_syn(&mut self, syn: &Segment) {
        let client = &mut self.halves[Party::Client as usize];
        if self.handshake != Handshake::Done && client.acked == syn.seq + 1 {
            // Sent again, perhaps without its Fast Open data.
            client.end = client.end.later(syn.end);
        } else {
            (self.retry_end, self.retry_scale) = (syn.end, syn.scale);
            self.marks |= Self::RETRYING;
        }
    }

    /// A simultaneous open (RFC 9293, 3.5).
    fn server_syn(&mut self, syn: &Segment) -> Result<(), Reason> {
        if self.handshake == Handshake::Sent {
            self.answer(syn);
            self.marks |= Self::SIMULTANEOUS;
        }
        self.has(Self::SIMULTANEOUS)
            .then_some(())
            .ok_or(Reason::TcpState)
    }

    fn server_syn_ack(&mut self, segment: &Segment, sent: [u64; 2]) -> Result<(), Reason> {
        let [client, server] = &mut self.halves;
        let is_answer = client.is_answered_by(segment.ack);
        match self.handshake {
            Handshake::Sent if is_answer => self.answer(segment),
            // A server that uses SYN cookies answers each copy of a SYN with another number, and
            // the client's next segment will show which it took.
            Handshake::Answered if is_answer && server.acked != segment.seq + 1 => {
                server.marks &= !Half::SEEN;
            }
            Handshake::Answered if is_answer => server.end = server.end.later(segment.end),
            _ if self.is_retry_answered_by(segment.ack) && !self.is_duplicate(segment, sent) => {
                self.restart(segment);
            }
            Handshake::Sent if segment.ack.is_after(self.halves[0].end) => {
                return Err(Reason::TcpWindow);
            }
            // A duplicate, or the answer to an old SYN that the client must get to reset.
            Handshake::Done => {}
            _ => self.marks |= Self::PROVOKED,
        }
        Ok(())
    }

    fn answer(&mut self, segment: &Segment) {
        let [client, server] = &mut self.halves;
        *server = Half::opening(segment);
        Half::synchronise(client, server);
        client.marks = Half::SEEN;
        self.handshake = Handshake::Answered;
    }

    fn is_retry_answered_by(&self, ack: Seq) -> bool {
        self.has(Self::RETRYING) && ack.is_between(self.retry_end - MAX_SYN_LEN, self.retry_end)
    }

    /// Whether a SYN-ACK lies in this connection's own past in both directions. A late copy of the
    /// first SYN and of its answer must not take the connection back to its start.
    fn is_duplicate(&self, syn_ack: &Segment, sent: [u64; 2]) -> bool {
        let [client, server] = &self.halves;
        self.handshake == Handshake::Done
            && !self.has(Self::JOINED)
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

    /// Any segment without SYN, while the server has not answered.
    fn before_answer(&mut self, sender: Party, segment: &Segment) -> Result<(), Reason> {
        let is_provoked = self.has(Self::PROVOKED);
        let [client, server] = &mut self.halves;
        match (sender, segment.flags) {
            (Party::Server, Flags::RST_ACK) if client.is_answered_by(segment.ack) => {
                server.marks |= Half::SENT_RESET;
            }
            (Party::Server, Flags::RST_ACK)
                if segment.ack != Seq(0) && segment.ack.is_after(client.end) =>
            {
                return Err(Reason::TcpWindow);
            }
            (Party::Server, Flags::RST | Flags::RST_ACK) => {}
            // From a server still in TIME-WAIT or holding a half-open connection.
            (Party::Server, Flags::ACK) => self.marks |= Self::PROVOKED,
            (Party::Server, _) => return Err(Reason::TcpState),
            (Party::Client, Flags::RST | Flags::RST_ACK) if client.is_answered_by(segment.seq) => {
                client.marks |= Half::SENT_RESET;
            }
            (Party::Client, Flags::RST | Flags::RST_ACK) => {
                if !is_provoked && segment.seq.is_after(client.end) {
                    return Err(Reason::TcpWindow);
                }
            }
            (Party::Client, _) => return Err(Reason::OneWay),
        }
        Ok(())
    }

    /// Passes what does not fit the connection but may concern the client's other SYN.
    fn during_retry(&mut self, sender: Party, segment: &Segment) -> Option<()> {
        let fits = match (sender, segment.flags) {
            (Party::Server, Flags::RST_ACK) => self.is_retry_answered_by(segment.ack),
            (Party::Client, Flags::RST | Flags::RST_ACK) => {
                self.has(Self::PROVOKED) || self.is_retry_answered_by(segment.seq)
            }
            (Party::Server, Flags::ACK) if self.has(Self::RETRYING) => {
                self.marks |= Self::PROVOKED;
                true
            }
            _ => false,
        };
        fits.then_some(())
    }

    /// A reset ends the flow only if the receiver could be waiting for exactly its number
    /// (RFC 5961, 3.2). One merely near passes, and draws an ACK that a true sender resets again.
    fn reset(&mut self, sender: Party, segment: &Segment, sent: u64) -> Result<(), Reason> {
        let (phase, is_resumed) = (self.phase(), self.has(Self::RESUMED));
        let (sending, receiving) = self.sides(sender);
        if is_resumed && !sending.has(Half::SEEN) && segment.seq != sending.end {
            // There is nothing to check it against, and a blind one must not end the flow.
            return Ok(());
        }
        let oldest = match phase {
            Phase::TcpEstablished => sending.acked,
            _ => sending.oldest(receiving, sent),
        };
        let fin = u32::from(sending.has(Half::SENT_FIN));
        if !sending.has(Half::SEEN) || segment.seq.is_between(sending.acked - fin, sending.end) {
            sending.marks |= Half::SENT_RESET;
            self.marks &= !Self::RETRYING;
            return Ok(());
        }
        let is_over = matches!(
            phase,
            Phase::TcpClosing | Phase::TcpTimeWait | Phase::TcpReset
        );
        let is_near = segment.seq.is_between(oldest, sending.newest(receiving));
        (is_over || is_near).then_some(()).ok_or(Reason::TcpWindow)
    }

    fn data(&mut self, sender: Party, segment: &Segment, sent: [u64; 2]) -> Result<(), Reason> {
        let (is_joined, is_answered) = (
            self.has(Self::JOINED),
            self.handshake == Handshake::Answered,
        );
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
            return Err(Reason::TcpWindow);
        }
        // Only a client that got the server's SYN knows its number, so a flood from forged
        // addresses never gets this far.
        let is_proof = !receiving.has(Half::SEEN) || receiving.is_answered_by(segment.ack);
        let completes = is_answered && sender == Party::Client && is_proof;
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
            sending.adopt(segment.end);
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
        if segment.end.is_after(sending.end) || segment.ack.is_after(receiving.acked) {
            sending.marks &= !Half::SENT_RESET;
        }
        if segment.flags.has(Flags::FIN) {
            sending.marks |= Half::SENT_FIN;
        }
        let is_syn = segment.flags.has(Flags::SYN);
        let window = if is_syn { 0 } else { segment.window };
        sending.advance(receiving, &Segment { window, ..*segment });
        receiving.end = receiving.end.later(segment.ack);
    }
}
