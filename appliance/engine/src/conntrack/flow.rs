//! One tracked connection.

use picket_model::{MAX_CLUSTERS, Protocol};
use picket_policy::{ClusterId, Side};

use super::phase::Phase;
use super::role::Role;
use super::sctp::Sctp;
use super::tcp::Tcp;
use crate::wire::{Body, End, Flags, Key};
use crate::{DropReason, Packet};

/// The cluster that a flow is charged to, within the side that opened it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account(u8);

impl Account {
    /// All of a side's addresses that are in no cluster.
    pub const OUTSIDE: Self = Self(0);
    pub const COUNT: usize = MAX_CLUSTERS + 1;

    #[inline]
    pub fn of(cluster: Option<ClusterId>) -> Self {
        cluster.map_or(Self::OUTSIDE, |cluster| Self(cluster.0 + 1))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A UDP flow that is still in use after this many seconds is a stream.
const STREAM_AGE: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Tcp(Tcp),
    Sctp(Sctp),
    /// A protocol whose only state is the flow's phase.
    Plain,
}

/// A table entry. It fills two cache lines, which processors fetch as a pair.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(128))]
pub struct Flow {
    pub key: Key,
    /// The generation of the snapshot that last allowed the flow. Zero once it is cut; no snapshot
    /// has generation zero. An inspected flow keeps something else here: see `streams`.
    pub generation: u32,
    /// When the last packet passed or the flow was cut, in seconds.
    pub last_seen: u32,
    pub started: u32,
    pub packets: u32,
    pub opener: End,
    pub phase: Phase,
    /// Why the flow was cut, if it was. Its packets are then dropped for this reason.
    pub ended: Option<DropReason>,
    pub account: Account,
    /// Frame bytes from the opener, then from the other end.
    pub bytes: [u64; 2],
    /// The identity tokens of the opener and the other end when the flow was last allowed.
    pub tokens: [u32; 2],
    pub state: State,
}

const _: () = assert!(size_of::<Flow>() == 128);

impl Flow {
    pub fn vacant() -> Self {
        Self::new(&Packet::default(), false, 0)
    }

    /// The flow that `first` opens, not yet judged and with nothing counted.
    #[inline(always)]
    pub fn new(first: &Packet, is_loose: bool, now: u32) -> Self {
        let (state, phase) = match &first.body {
            Body::Tcp(segment) => (State::Tcp(Tcp::new(segment, is_loose)), Phase::TcpOpening),
            Body::Sctp(chunks) => (State::Sctp(Sctp::new(chunks)), Phase::SctpOpening),
            Body::Query { .. } => (State::Plain, Phase::IcmpUnanswered),
            _ if first.key.protocol() == Protocol::UDP => (State::Plain, Phase::UdpUnanswered),
            _ => (State::Plain, Phase::OtherUnanswered),
        };
        Self {
            key: first.key,
            generation: 0,
            last_seen: now,
            started: now,
            packets: 0,
            opener: first.sender,
            phase,
            ended: None,
            account: Account::OUTSIDE,
            bytes: [0, 0],
            tokens: [0, 0],
            state,
        }
    }

    #[inline(always)]
    pub fn role(&self, sender: End) -> Role {
        if sender == self.opener {
            Role::Client
        } else {
            Role::Server
        }
    }

    /// The side that the flow was opened from.
    #[inline]
    pub fn side(&self) -> Side {
        self.key.side(self.opener)
    }

    /// Whether the flow can be evicted without breaking a working connection.
    #[inline]
    pub fn is_evictable(&self) -> bool {
        self.ended.is_some() || self.phase.is_evictable()
    }

    /// Whether `packet` starts a connection from this flow's server: a SYN from the end that a
    /// mid-stream pickup assumed to be the server, or the handshake of a restarted SCTP server.
    pub fn is_reopened_by_server(&self, packet: &Packet) -> bool {
        let sender = self.role(packet.sender);
        match (&packet.body, &self.state) {
            (Body::Tcp(segment), State::Tcp(tcp)) => {
                segment.flags == Flags::SYN && sender == Role::Server && tcp.has_guessed_roles()
            }
            (Body::Sctp(chunks), State::Sctp(sctp)) => sctp.is_restart_by_server(sender, chunks),
            _ => false,
        }
    }

    pub fn was_resumed_unanswered(&self) -> bool {
        matches!(&self.state, State::Tcp(tcp) if tcp.was_resumed_unanswered())
    }

    /// Whether a mid-stream pickup probably guessed the roles wrongly: `packet` is the presumed
    /// server's first, and that end has the higher port.
    pub fn is_first_from_likelier_client(&self, packet: &Packet) -> bool {
        let port = |end: End| self.key.ports[end.index()];
        matches!(&self.state, State::Tcp(tcp) if tcp.has_guessed_roles())
            && port(packet.sender) > port(self.opener)
            && self.bytes[Role::Server as usize] == 0
    }

    /// Records that this flow replaces an earlier one on the same ports.
    pub fn note_reuse(&mut self) {
        if let State::Tcp(tcp) = &mut self.state {
            tcp.note_reuse();
        }
    }

    /// Makes the other end the opener. The caller sets the tokens and the account.
    pub fn swap_roles(&mut self) {
        self.opener = self.opener.other();
        self.bytes.reverse();
        match &mut self.state {
            State::Tcp(tcp) => tcp.swap_roles(),
            State::Sctp(sctp) => sctp.swap_roles(),
            State::Plain => {}
        }
    }

    /// The bytes that `sender` and its peer have sent.
    #[inline(always)]
    fn sent(&self, sender: Role) -> [u64; 2] {
        [self.bytes[sender as usize], self.bytes[sender as usize ^ 1]]
    }

    /// The fast path: applies a packet that is in order and does not change the phase. Returns
    /// false, having changed nothing, for any other.
    #[inline(always)]
    pub fn advance(&mut self, packet: &Packet, now: u32) -> bool {
        let sender = self.role(packet.sender);
        match (&packet.body, &mut self.state) {
            (Body::Tcp(segment), State::Tcp(tcp)) => {
                self.phase == Phase::TcpEstablished
                    && segment.flags == Flags::ACK
                    && tcp.advance(sender, segment)
            }
            // Checked first, so that a stream's packets do not branch on their direction.
            (Body::Datagram, _) if self.phase == Phase::UdpStream => true,
            (Body::Datagram, _) => self.keeps_phase(packet, now),
            _ => false,
        }
    }

    #[inline(never)]
    fn keeps_phase(&self, datagram: &Packet, now: u32) -> bool {
        self.plain_phase(self.role(datagram.sender), now) == self.phase
    }

    /// Applies any packet of this flow, and returns the resulting phase.
    pub fn update(&mut self, packet: &Packet, now: u32) -> Result<Phase, DropReason> {
        let sender = self.role(packet.sender);
        let sent = self.sent(sender);
        match (&packet.body, &mut self.state) {
            (Body::Tcp(segment), State::Tcp(tcp)) => {
                tcp.update(sender, segment, sent).map(|()| tcp.phase())
            }
            (Body::Sctp(chunks), State::Sctp(sctp)) => {
                sctp.update(sender, chunks).map(|()| sctp.phase)
            }
            _ => Ok(self.plain_phase(sender, now)),
        }
    }

    #[inline(always)]
    fn plain_phase(&self, sender: Role, now: u32) -> Phase {
        match (self.phase, sender) {
            (Phase::UdpAnswered, _) if now.saturating_sub(self.started) > STREAM_AGE => {
                Phase::UdpStream
            }
            (Phase::UdpUnanswered, Role::Server) => Phase::UdpAnswered,
            (Phase::IcmpUnanswered, Role::Server) => Phase::IcmpAnswered,
            (Phase::OtherUnanswered, Role::Server) => Phase::OtherAnswered,
            (phase, _) => phase,
        }
    }

    /// Counts a forwarded packet, which also keeps the flow alive.
    #[inline(always)]
    pub fn count(&mut self, sender: End, bytes: usize, now: u32) {
        let total = &mut self.bytes[self.role(sender) as usize];
        *total = total.wrapping_add(bytes as u64);
        self.packets = self.packets.saturating_add(1);
        self.last_seen = now;
    }
}
