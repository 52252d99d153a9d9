//! Two hosts that follow RFC 9293 and RFC 5961, and use every freedom that those leave.

use std::fmt;

use fastrand::Rng;
use pcap_tests::frames::{Segment, Who};

use super::network::Conversation;
use crate::prelude::*;

const MSS: u32 = 1400;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Closed,
    Listening,
    SynSent,
    SynReceived,
    /// Up to and including TIME-WAIT.
    Synchronised,
}

/// A host's own sequence numbers are relative to its initial one.
#[derive(Clone, Copy)]
struct Host {
    state: State,
    /// Has its addresses, first number, window and scale.
    syn: Segment,
    acked: u32,
    sent: u32,
    /// Where its FIN goes.
    last: u32,
    /// The end of the other's window.
    limit: u32,
    /// The other's shift, if both scale.
    shift: Option<u8>,
    expected: u32,
    has_heard_fin: bool,
    is_full: bool,
}

fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

impl Host {
    fn new(state: State, like: Segment, random: &mut Rng) -> Self {
        let is_wrapping = random.u8(..4) == 0;
        let syn = Segment {
            flags: SYN,
            seq: random.u32(if is_wrapping { u32::MAX - 5000 } else { 0 }..),
            window: [1000, 8000, 65_535][random.usize(..3)],
            scale: (random.u8(..4) > 0).then(|| random.u8(..=14)),
            len: if state == State::SynSent && random.u8(..4) == 0 {
                500
            } else {
                0
            },
            ..like
        };
        let sent = 1 + syn.len as u32;
        Self {
            state,
            syn,
            acked: 0,
            sent,
            last: sent + [0, 100, 5000, 100_000][random.usize(..4)],
            limit: sent,
            shift: None,
            expected: 0,
            has_heard_fin: false,
            is_full: false,
        }
    }

    fn segment(&self, flags: u8, at: u32, len: u32) -> Segment {
        Segment {
            flags,
            seq: self.syn.seq.wrapping_add(at),
            ack: if flags & ACK == 0 { 0 } else { self.expected },
            window: if self.is_full { 0 } else { self.syn.window },
            scale: self.shift.and(self.syn.scale).filter(|_| flags & SYN != 0),
            len: len as usize,
            ..self.syn
        }
    }

    fn ack(&self) -> Segment {
        self.segment(ACK, self.sent, 0)
    }

    /// The data or FIN at `at`, as far as the window allows.
    fn data(&mut self, at: u32, random: &mut Rng) -> Option<Segment> {
        let len = MSS
            .min(self.last.checked_sub(at)?)
            .min(self.limit.saturating_sub(at));
        let is_last = at + len == self.last && (len == 0 || random.bool());
        let extra = [0, 0, PSH, ECE, CWR][random.usize(..5)];
        self.sent = self.sent.max(at + len + u32::from(is_last));
        Some(self.segment(ACK | extra | if is_last { FIN } else { 0 }, at, len))
    }

    fn poll(&mut self, random: &mut Rng) -> Option<Segment> {
        match (self.state, random.u8(..100)) {
            (State::Closed | State::Listening, _) => None,
            (State::SynSent, 0..20) => Some(self.syn.len(0)),
            (State::SynSent, 20..40) => Some(self.syn.flags(SYN | ECE | CWR)),
            (State::SynSent, _) => Some(self.syn),
            (State::SynReceived, _) => Some(self.segment(SYN | ACK, 0, 0)),
            (_, 0) => {
                self.state = State::Closed;
                Some(self.segment(RST | if random.bool() { ACK } else { 0 }, self.sent, 0))
            }
            // A keepalive, or Linux's kind of window probe.
            (_, 1..6) => Some(self.segment(ACK, self.acked - 1, 0)),
            (_, 6..12) => {
                self.is_full = !self.is_full && random.bool();
                Some(self.ack())
            }
            // BSD's kind of window probe.
            (_, 12..20) if self.limit <= self.acked && self.acked < self.last => {
                self.sent = self.sent.max(self.acked + 1);
                Some(self.segment(ACK, self.acked, 1))
            }
            (_, 20..45) => self.data(self.acked, random),
            _ => self.data(self.sent, random),
        }
    }

    fn take_syn(&mut self, syn: &Segment, random: &mut Rng) {
        let takes_data = self.state == State::Listening && random.bool();
        self.expected = if takes_data {
            syn.end()
        } else {
            syn.seq.wrapping_add(1)
        };
        self.shift = self.syn.scale.and(syn.scale);
        self.limit = 1 + u32::from(syn.window);
    }

    /// How much of this host's stream `segment` acknowledges, if the ACK is acceptable.
    fn acknowledged(&self, segment: &Segment) -> Option<u32> {
        let count = segment.ack.wrapping_sub(self.syn.seq);
        (segment.flags & ACK != 0 && (1..=self.sent).contains(&count)).then_some(count)
    }

    fn receive(&mut self, segment: Segment, random: &mut Rng) -> Option<Segment> {
        let has = |flag| segment.flags & flag != 0;
        let acknowledged = self.acknowledged(&segment);
        let reset_reply = (!has(RST)).then(|| segment.reset_reply());
        match self.state {
            State::Closed => reset_reply,
            State::Listening if has(ACK) || !has(SYN) => reset_reply,
            State::SynSent if has(ACK) && acknowledged.is_none() => reset_reply,
            State::SynSent if has(RST) && has(ACK) => {
                self.state = State::Closed;
                None
            }
            State::SynSent if !has(SYN) => None,
            State::Listening | State::SynSent => {
                self.take_syn(&segment, random);
                let Some(count) = acknowledged else {
                    self.state = State::SynReceived;
                    return Some(self.segment(SYN | ACK, 0, 0));
                };
                (self.state, self.acked) = (State::Synchronised, count);
                Some(self.ack())
            }
            _ if has(RST) => {
                if segment.seq == self.expected {
                    self.state = State::Closed;
                }
                None
            }
            State::SynReceived if !has(ACK) => Some(self.segment(SYN | ACK, 0, 0)),
            State::SynReceived if acknowledged.is_none() => reset_reply,
            State::Synchronised if has(SYN) => Some(self.ack()),
            _ => self.take(&segment, acknowledged?, random),
        }
    }

    fn take(&mut self, segment: &Segment, acknowledged: u32, random: &mut Rng) -> Option<Segment> {
        self.state = State::Synchronised;
        if acknowledged >= self.acked && segment.flags & SYN == 0 {
            self.limit = acknowledged + (u32::from(segment.window) << self.shift.unwrap_or(0));
        }
        self.acked = self.acked.max(acknowledged);
        let is_next =
            !is_after(segment.seq, self.expected) && is_after(segment.end(), self.expected);
        if is_next && !self.is_full {
            self.expected = segment.end();
            self.has_heard_fin |= segment.flags & FIN != 0;
        }
        let wants_ack = segment.end() != segment.seq || is_after(self.expected, segment.seq);
        let next = self.sent <= self.last && self.sent < self.limit && random.bool();
        let data = next.then(|| self.data(self.sent, random)).flatten();
        data.or(wants_ack.then(|| self.ack()))
    }

    fn is_over(&self) -> bool {
        self.state == State::Closed || self.has_heard_fin && self.acked > self.last
    }
}

pub struct Pair([Host; 2]);

impl Pair {
    pub fn new(ends: Connection, random: &mut Rng) -> Self {
        let is_simultaneous = random.u8(..8) == 0;
        let server = if is_simultaneous {
            State::SynSent
        } else {
            State::Listening
        };
        let mut hosts = [(State::SynSent, Client), (server, Server)]
            .map(|(state, who)| Host::new(state, ends.peek(who, SYN), random));
        // Sometimes the handshake finished before the box was installed.
        if !is_simultaneous && random.u8(..8) == 0 {
            let mut segment = Some(hosts[0].syn);
            for host in [1, 0, 1] {
                segment = segment.and_then(|segment| hosts[host].receive(segment, random));
            }
        }
        Self(hosts)
    }
}

#[derive(Clone)]
pub struct Shown(Segment);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Segment {
            flags,
            seq,
            ack,
            window,
            scale,
            len,
            ..
        } = self.0;
        for (flag, letter) in [(SYN, "S"), (FIN, "F"), (RST, "R"), (ACK, "A")] {
            f.write_str(if flags & flag != 0 { letter } else { "" })?;
        }
        write!(f, " {seq}+{len} ack {ack} window {window} {scale:?}")
    }
}

impl Conversation for Pair {
    type Message = Shown;

    fn poll(&mut self, who: Who, random: &mut Rng) -> Option<Shown> {
        self.0[who as usize].poll(random).map(Shown)
    }

    fn receive(&mut self, who: Who, Shown(segment): Shown, random: &mut Rng) -> Option<Shown> {
        self.0[who as usize].receive(segment, random).map(Shown)
    }

    fn packets(&mut self, Shown(segment): &Shown) -> Vec<Ip> {
        vec![(*segment).into()]
    }

    /// The client uses its port again, after the end or after a crash. The server may not have
    /// noticed either, or may still be in TIME-WAIT.
    fn pause(&mut self, random: &mut Rng) {
        let [client, server] = &mut self.0;
        if server.state == State::Closed || server.is_over() && random.u8(..4) == 0 {
            *server = Host::new(State::Listening, server.syn, random);
        }
        if random.u8(..if client.is_over() { 2 } else { 100 }) == 0 {
            *client = Host::new(State::SynSent, client.syn, random);
        }
    }
}
