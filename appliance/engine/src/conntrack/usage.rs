//! What a [`Sink`](crate::Sink) may read of a flow in order to sum traffic. Nothing here changes a
//! flow, and the engine keeps no sums of its own.

use std::net::IpAddr;

use picket_model::{Port, Protocol};
use picket_policy::Side;

use super::flow::{Flow, State};
use super::index::Slot;
use super::phase::Phase;
use super::role::Role;
use super::tcp::Handshake;
use crate::Packet;
use crate::wire::{Body, End, Flags, Key, ip_address};

/// Linux gives clients their ports from here up, and so do other systems.
pub const FIRST_EPHEMERAL_PORT: u16 = 32768;

/// A scanner sends a probe and a few retries. A flow with more packets than this is no probe.
const PROBE_PACKETS: u32 = 4;

/// What policy judges of a connection: its addresses, their sides and the destination port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends([u64; 5]);

impl Ends {
    #[inline]
    pub fn new(addresses: [IpAddr; 2], sides: [Side; 2], port: Port) -> Self {
        let octets = addresses.map(|address| match address {
            IpAddr::V4(v4) => crate::wire::widen(v4.octets()),
            IpAddr::V6(v6) => v6.octets(),
        });
        let version = if addresses[0].is_ipv6() { 6 } else { 4 };
        Self::pack(octets, sides, port, version)
    }

    #[inline(always)]
    fn of(key: &Key, opener: End) -> Self {
        let (from, to) = (opener, opener.other());
        let addresses = [key.addresses[from.index()], key.addresses[to.index()]];
        let sides = [key.side(from), key.side(to)];
        Self::pack(addresses, sides, key.port(opener), key.version)
    }

    #[inline(always)]
    fn pack(addresses: [[u8; 16]; 2], [from, to]: [Side; 2], port: Port, version: u8) -> Self {
        let [a, b, c, d]: [u64; 4] = bytemuck::cast(addresses);
        let [low, high] = port.number.to_le_bytes();
        let rest = [from.0, to.0, port.protocol.0, version, low, high, 0, 0];
        Self([a, b, c, d, u64::from_le_bytes(rest)])
    }

    /// The whole value, for hashing. The top 16 bits of the last word are zero.
    #[inline(always)]
    pub fn words(&self) -> [u64; 5] {
        self.0
    }

    /// The source's address and the destination's.
    #[inline]
    pub fn addresses(&self) -> [IpAddr; 2] {
        let [a, b, c, d, rest] = self.0;
        let is_v6 = rest.to_le_bytes()[3] == 6;
        [[a, b], [c, d]].map(|words| ip_address(bytemuck::cast(words), is_v6))
    }

    #[inline(always)]
    pub fn sides(&self) -> [Side; 2] {
        [Side(self.0[4] as u8), Side((self.0[4] >> 8) as u8)]
    }

    pub fn port(&self) -> Port {
        Port::new(Protocol((self.0[4] >> 16) as u8), (self.0[4] >> 32) as u16)
    }
}

impl Packet {
    /// The connection that this packet would open. A fragment or an ICMP error opens none.
    #[inline(always)]
    pub fn ends(&self) -> Option<Ends> {
        let opens = !matches!(self.body, Body::Fragment(_) | Body::Error { .. });
        opens.then(|| Ends::of(&self.key, self.sender))
    }

    /// Whether it is TCP or SCTP, and does not ask for a new connection.
    #[inline]
    pub fn is_mid_stream(&self) -> bool {
        match self.body {
            Body::Tcp(segment) => segment.flags != Flags::SYN,
            Body::Sctp(chunks) => !chunks.is_init(),
            _ => false,
        }
    }
}

picket_model::keywords! {
    /// How far a connection got. Each implies those before it.
    #[derive(Default)]
    pub enum Uptake {
        /// No server took it, or what seems to be its client is probably the server.
        #[default]
        Unanswered = "unanswered",
        /// A server answered, as an open port answers a scan.
        Answered = "answered",
        /// The client went on to use it.
        Used = "used",
    }
}

impl Flow {
    /// Whether it leads from a server's port to a client's, and no handshake showed who opened it.
    pub fn seems_reversed(&self) -> bool {
        let is_guess = match &self.state {
            State::Tcp(tcp) => tcp.has_guessed_roles(),
            State::Sctp(_) => false,
            State::Plain => self.key.protocol() == Protocol::UDP,
        };
        let is_ephemeral = |end: End| self.key.ports[end.index()] >= FIRST_EPHEMERAL_PORT;
        is_guess && is_ephemeral(self.opener.other()) && !is_ephemeral(self.opener)
    }
}

/// A flow in its worker's table. It keeps its slot for as long as it lives.
#[derive(Clone, Copy)]
pub struct FlowView<'a> {
    slot: Slot,
    flow: &'a Flow,
}

impl<'a> FlowView<'a> {
    #[inline(always)]
    pub(crate) fn new(slot: Slot, flow: &'a Flow) -> Self {
        Self { slot, flow }
    }

    #[inline(always)]
    pub fn slot(&self) -> usize {
        self.slot as usize
    }

    #[inline(always)]
    pub fn ends(&self) -> Ends {
        Ends::of(&self.flow.key, self.flow.opener)
    }

    /// The identity tokens of the client and the server.
    #[inline(always)]
    pub fn tokens(&self) -> [u32; 2] {
        self.flow.tokens
    }

    /// Frame bytes in both directions.
    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.flow.bytes[0].wrapping_add(self.flow.bytes[1])
    }

    /// The second of its last packet.
    #[inline(always)]
    pub fn last_seen(&self) -> u32 {
        self.flow.last_seen
    }

    #[inline(always)]
    pub fn is_cut(&self) -> bool {
        self.flow.ended.is_some()
    }

    /// Whether it is a connection that both ends have taken part in, and that has not ended.
    #[inline]
    pub fn is_open(&self) -> bool {
        use Phase::*;
        !self.is_cut()
            && matches!(
                self.flow.phase,
                TcpEstablished | TcpHalfClosed | UdpStream | SctpEstablished
            )
    }

    /// Whether it was picked up in mid-stream, so that its ends may yet change roles.
    #[inline(always)]
    pub fn has_guessed_roles(&self) -> bool {
        matches!(&self.flow.state, State::Tcp(tcp) if tcp.has_guessed_roles())
    }

    /// How far a TCP client has sent. It is zero in other protocols.
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        match &self.flow.state {
            State::Tcp(tcp) => tcp.halves[Role::Client as usize].end.0,
            _ => 0,
        }
    }

    /// `first_sequence` is what [`Self::sequence`] was when the flow opened.
    #[inline]
    pub fn uptake(&self, first_sequence: u32) -> Uptake {
        let flow = self.flow;
        let has_reply = flow.bytes[Role::Server as usize] > 0;
        let is_long = flow.packets > PROBE_PACKETS;
        let (is_answered, is_used) = match &flow.state {
            _ if flow.seems_reversed() => (false, false),
            // A closed port answers a stray ACK too, with a reset.
            State::Tcp(tcp) if tcp.has_guessed_roles() => {
                let is_real = has_reply && (self.is_open() || is_long);
                (is_real, is_real)
            }
            // A FIN takes one sequence number.
            State::Tcp(tcp) => {
                let is_done = tcp.handshake == Handshake::Done;
                let sent = self.sequence().wrapping_sub(first_sequence);
                (is_done, is_done && sent > 1)
            }
            State::Sctp(_) => (has_reply && is_long, has_reply && is_long),
            State::Plain if flow.key.protocol().is_icmp() => (has_reply, has_reply && is_long),
            State::Plain => (has_reply, has_reply || is_long),
        };
        match (is_answered, is_used) {
            (_, true) => Uptake::Used,
            (true, false) => Uptake::Answered,
            (false, false) => Uptake::Unanswered,
        }
    }
}
