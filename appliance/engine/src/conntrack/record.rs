//! A copy of a flow, used to list flows, save them across a restart and replicate them to a
//! standby.
//!
//! A record is written from the opener's point of view and with relative times, so it does not
//! depend on the worker, hash key or clock that it came from.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use picket_model::{Port, Protocol};
use picket_policy::Side;

use super::flow::{Account, Flow, State};
use super::phase::Phase;
use super::sctp::Sctp;
use super::tcp::{Half, Handshake, Tcp};
use crate::DropReason;
use crate::wire::{Address, End, IpTuple, Key, Scale, Scope, Seq};

pub type KeyBytes = [u8; size_of::<Key>()];

/// How many seconds two boxes may differ on one connection's age. Each rounds it, and replication
/// takes time.
const AGE_TOLERANCE: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    /// Here `started` and `last_seen` count seconds before now.
    flow: Flow,
}

/// Version 1 of the stored form. Numbers are little-endian. Saved files depend on it, so a
/// change needs a new [`Record::VERSION`] and a reader for this one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stored {
    ip_version: u8,
    protocol: u8,
    sides: [u8; 2],
    /// A position in [`PHASES`].
    phase: u8,
    /// A position in [`CUT_REASONS`].
    cut_reason: u8,
    handshake: u8,
    flags: u8,
    addresses: [Address; 2],
    /// For ICMP: the identifier and the request's type.
    ports: [[u8; 2]; 2],
    vlans: [u8; 4],
    age: [u8; 4],
    idle: [u8; 4],
    packets: [u8; 4],
    bytes: [[u8; 8]; 2],
    tokens: [[u8; 4]; 2],
    halves: [StoredHalf; 2],
    reserved: [u8; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StoredHalf {
    /// TCP's `end` and `acked`, or SCTP's tag and offer.
    numbers: [[u8; 4]; 2],
    window: [u8; 2],
    scale: u8,
    flags: u8,
}

/// The stored codes. Append only: saved files use the positions.
const PHASES: [Phase; 16] = {
    use Phase::*;
    [
        TcpOpening,
        TcpEstablished,
        TcpHalfClosed,
        TcpClosing,
        TcpTimeWait,
        TcpReset,
        UdpUnanswered,
        UdpAnswered,
        UdpStream,
        SctpOpening,
        SctpEstablished,
        SctpClosed,
        IcmpUnanswered,
        IcmpAnswered,
        OtherUnanswered,
        OtherAnswered,
    ]
};
const _: () = assert!(PHASES.len() == Phase::ALL.len());
const CUT_REASONS: [Option<DropReason>; 4] = [
    None,
    Some(DropReason::Revoked),
    Some(DropReason::OwnerChanged),
    Some(DropReason::Killed),
];
const HANDSHAKES: [Handshake; 3] = [Handshake::Sent, Handshake::Answered, Handshake::Done];

fn code<T: PartialEq>(codes: &[T], value: T) -> u8 {
    let code = codes.iter().position(|known| *known == value);
    code.expect("every value that a flow can hold has a code") as u8
}

impl Record {
    pub const VERSION: u32 = 1;
    pub const LEN: usize = size_of::<Stored>();
    /// An imported flow may be treated as up to this much less idle than it really is.
    pub const MAX_IDLE_ERROR: Duration = Duration::from_secs(35);
    /// The length of the prefix that identifies a flow. Padded with zeros, it decodes to a record
    /// with the same key.
    pub const HEAD_LEN: usize = offset_of!(Stored, age);

    #[inline]
    pub(crate) fn of(flow: &Flow, now: u32) -> Self {
        let mut flow = *flow;
        (flow.started, flow.last_seen) = (
            now.saturating_sub(flow.started),
            now.saturating_sub(flow.last_seen),
        );
        Self { flow }
    }

    /// Converts the record to a table entry, which must then be judged. Its TCP sequence numbers
    /// are treated as out of date.
    #[inline]
    pub(crate) fn resume(&self, now: u32) -> Flow {
        let mut flow = Self::of(&self.flow, now).flow;
        (flow.generation, flow.account) = (0, Account::OUTSIDE);
        if let State::Tcp(tcp) = &mut flow.state {
            tcp.resume();
        }
        flow
    }

    pub(crate) fn flow(&self) -> &Flow {
        &self.flow
    }

    pub(crate) fn key(&self) -> &Key {
        &self.flow.key
    }

    pub(crate) fn opener(&self) -> End {
        self.flow.opener
    }

    /// The end that opened it. The port is zero where there is none.
    pub fn source(&self) -> SocketAddr {
        self.flow.key.socket(self.flow.opener)
    }

    pub fn destination(&self) -> SocketAddr {
        self.flow.key.socket(self.flow.opener.other())
    }

    /// The protocol and port that policy judged.
    pub fn port(&self) -> Port {
        self.flow.key.port(self.flow.opener)
    }

    /// The source's side and the destination's.
    pub fn sides(&self) -> [Side; 2] {
        self.ends().map(|end| self.flow.key.side(end))
    }

    /// Outermost first.
    pub fn vlans(&self) -> impl Iterator<Item = u16> + use<> {
        let ids = [12, 0].map(|shift| (self.flow.key.vlans >> shift & 0xfff) as u16);
        ids.into_iter().filter(|id| *id != 0)
    }

    pub fn phase(&self) -> Phase {
        self.flow.phase
    }

    /// Why the flow was cut, if it was.
    pub fn ended(&self) -> Option<DropReason> {
        self.flow.ended
    }

    pub fn age(&self) -> Duration {
        Duration::from_secs(self.flow.started.into())
    }

    pub fn idle(&self) -> Duration {
        Duration::from_secs(self.flow.last_seen.into())
    }

    /// Packets in both directions. The count saturates at 2³² − 1.
    pub fn packets(&self) -> u32 {
        self.flow.packets
    }

    /// Frame bytes from the source, then from the destination.
    pub fn bytes(&self) -> [u64; 2] {
        self.flow.bytes
    }

    /// The tokens of the source and the destination when it was last allowed.
    pub fn tokens(&self) -> [u32; 2] {
        self.flow.tokens
    }

    /// Equal for two records of the same table entry, whichever end opened it.
    pub fn key_bytes(&self) -> KeyBytes {
        bytemuck::cast(self.flow.key)
    }

    /// Whether this is a later state of `other`'s connection, or a later connection on its ports.
    pub(crate) fn is_ahead_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.flow, &other.flow);
        if ours.started.abs_diff(theirs.started) > AGE_TOLERANCE {
            return ours.started < theirs.started;
        }
        let progress = |flow: &Flow| (flow.ended.is_some(), flow.phase as u8);
        progress(ours) > progress(theirs)
    }

    /// This record after `time` has passed with no packet.
    #[inline]
    pub fn aged(mut self, time: Duration) -> Self {
        let seconds = u32::try_from(time.as_secs()).unwrap_or(u32::MAX);
        let flow = &mut self.flow;
        (flow.started, flow.last_seen) = (
            flow.started.saturating_add(seconds),
            flow.last_seen.saturating_add(seconds),
        );
        self
    }

    /// The same flow on a box that numbers its sides differently.
    pub fn with_sides(mut self, sides: [Side; 2]) -> Self {
        let mut stored = self.store();
        stored.sides = sides.map(|side| side.0);
        (self.flow.key, self.flow.opener) = stored.key();
        self
    }

    pub fn encode(&self) -> [u8; Self::LEN] {
        bytemuck::cast(self.store())
    }

    /// Returns `None` for invalid bytes, including all zeros.
    #[inline]
    pub fn decode(bytes: &[u8; Self::LEN]) -> Option<Self> {
        let stored: Stored = bytemuck::cast(*bytes);
        let (key, opener) = stored.key();
        let phase = *PHASES.get(usize::from(stored.phase))?;
        let flow = Flow {
            key,
            generation: 0,
            last_seen: u32::from_le_bytes(stored.idle),
            started: u32::from_le_bytes(stored.age),
            packets: u32::from_le_bytes(stored.packets),
            opener,
            phase,
            ended: *CUT_REASONS.get(usize::from(stored.cut_reason))?,
            account: Account::OUTSIDE,
            bytes: stored.bytes.map(u64::from_le_bytes),
            tokens: stored.tokens.map(u32::from_le_bytes),
            state: stored.state(phase)?,
        };
        matches!(stored.ip_version, 4 | 6).then_some(Self { flow })
    }

    fn ends(&self) -> [End; 2] {
        [self.flow.opener, self.flow.opener.other()]
    }

    fn store(&self) -> Stored {
        let (flow, key, ends) = (&self.flow, &self.flow.key, self.ends().map(End::index));
        let ports = match key.protocol().is_icmp() {
            true => [key.ports[0], self.port().number],
            false => ends.map(|end| key.ports[end]),
        };
        // Version 1 has no code for a block or for inspection, and the other box of a pair may know no later one.
        let ended = match flow.ended {
            Some(DropReason::Blocked) => Some(DropReason::Killed),
            Some(reason) if reason.is_from_inspection() => Some(DropReason::Revoked),
            other => other,
        };
        let mut stored = Stored {
            ip_version: key.version,
            protocol: key.protocol,
            sides: ends.map(|end| key.sides[end]),
            phase: code(&PHASES, flow.phase),
            cut_reason: code(&CUT_REASONS, ended),
            addresses: ends.map(|end| key.addresses[end]),
            ports: ports.map(u16::to_le_bytes),
            vlans: key.vlans.to_le_bytes(),
            age: flow.started.to_le_bytes(),
            idle: flow.last_seen.to_le_bytes(),
            packets: flow.packets.to_le_bytes(),
            bytes: flow.bytes.map(u64::to_le_bytes),
            tokens: flow.tokens.map(u32::to_le_bytes),
            ..Stored::zeroed()
        };
        match &flow.state {
            State::Tcp(tcp) => {
                (stored.handshake, stored.flags) = (code(&HANDSHAKES, tcp.handshake), tcp.flags);
                stored.halves = tcp.halves.map(|half| StoredHalf {
                    numbers: [half.end.0, half.acked.0].map(u32::to_le_bytes),
                    window: half.window.to_le_bytes(),
                    scale: half.scale.0,
                    flags: half.flags,
                });
            }
            State::Sctp(sctp) => {
                stored.flags = sctp.is_picked_up.into();
                for (at, half) in stored.halves.iter_mut().enumerate() {
                    half.numbers = [sctp.tags[at], sctp.offers[at]].map(u32::to_le_bytes);
                }
            }
            State::Plain => {}
        }
        stored
    }
}

impl Stored {
    fn key(&self) -> (Key, End) {
        let scope = Scope {
            from: Side(self.sides[0]),
            to: Side(self.sides[1]),
            vlans: u32::from_le_bytes(self.vlans),
        };
        let tuple = IpTuple {
            source: self.addresses[0],
            destination: self.addresses[1],
            is_v6: self.ip_version == 6,
            protocol: Protocol(self.protocol),
        };
        let ports = self.ports.map(u16::from_le_bytes);
        if !tuple.protocol.is_icmp() {
            return Key::new(scope, &tuple, ports);
        }
        let (mut key, opener) = Key::new(scope, &tuple, [0, 0]);
        key.set_query(ports[1] as u8, ports[0], opener);
        (key, opener)
    }

    fn state(&self, phase: Phase) -> Option<State> {
        let numbers = |which: usize| {
            self.halves
                .map(|half| u32::from_le_bytes(half.numbers[which]))
        };
        Some(match Protocol(self.protocol) {
            Protocol::TCP => {
                let [client, server] = self.halves.map(StoredHalf::tcp);
                let handshake = *HANDSHAKES.get(usize::from(self.handshake))?;
                State::Tcp(Tcp::from_parts([client?, server?], handshake, self.flags))
            }
            Protocol::SCTP => State::Sctp(Sctp {
                tags: numbers(0),
                offers: numbers(1),
                probes: [0, 0],
                is_reversing: false,
                phase,
                is_picked_up: self.flags != 0,
            }),
            _ => State::Plain,
        })
    }
}

impl StoredHalf {
    fn tcp(self) -> Option<Half> {
        let [end, acked] = self.numbers.map(|number| Seq(u32::from_le_bytes(number)));
        let scale = Scale(self.scale);
        [Scale::new(self.scale), Scale::ABSENT, Scale::UNKNOWN]
            .contains(&scale)
            .then_some(Half {
                end,
                acked,
                limit: end,
                window: u16::from_le_bytes(self.window),
                scale,
                flags: self.flags,
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(age: u32, phase: Phase, ended: Option<DropReason>) -> Record {
        let mut flow = Flow::vacant();
        (flow.started, flow.phase, flow.ended) = (age, phase, ended);
        Record { flow }
    }

    #[test]
    fn of_two_records_of_one_key_only_the_later_is_ahead() {
        let history = [
            record(100, Phase::TcpOpening, None),
            record(101, Phase::TcpEstablished, None),
            record(99, Phase::TcpHalfClosed, None),
            record(100, Phase::TcpTimeWait, None),
            record(100, Phase::TcpEstablished, Some(DropReason::Killed)),
            // The same ports, for another connection.
            record(20, Phase::TcpEstablished, None),
        ];
        for (at, one) in history.iter().enumerate() {
            for (other_at, other) in history.iter().enumerate() {
                assert_eq!(one.is_ahead_of(other), at > other_at, "{at}, {other_at}");
            }
        }
    }
}
