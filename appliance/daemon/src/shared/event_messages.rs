//! What a worker puts in its event rings. It has no names or text: the dispatcher adds those.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use picket_control::reports::EventKind;
use picket_engine::{
    CloseReason, ForwardReason, Frame, FrameResult, Packet, Record, RequestSummary, Verdict,
};
use picket_policy::Side;

use super::active_policy::ActivePolicy;
use super::event_bus::Topics;

/// The bytes that a capture keeps of a frame: enough for every header, inside tunnels too.
const SNAP_LEN: usize = 512;

/// An event as a worker records it.
pub struct RawEvent {
    pub at: Instant,
    /// The policy that the rule id and the addresses must be looked up in.
    pub active: Arc<ActivePolicy>,
    pub what: Observation,
}

impl RawEvent {
    pub fn new(at: Instant, active: &Arc<ActivePolicy>, what: Observation) -> Self {
        let active = active.clone();
        Self { at, active, what }
    }
}

#[expect(clippy::large_enum_variant, reason = "a worker may not allocate")]
pub enum Observation {
    Verdict(FrameResult, [Side; 2], Option<Packet>),
    Request(FrameResult, [Side; 2], Packet, RequestSummary),
    Closing(Record, CloseReason),
}

impl Observation {
    pub fn source(&self) -> Option<IpAddr> {
        match self {
            Self::Verdict(.., packet) => packet.map(|packet| packet.source().ip()),
            Self::Request(_, _, packet, _) => Some(packet.source().ip()),
            Self::Closing(flow, _) => Some(flow.source().ip()),
        }
    }
}

pub struct FrameHead {
    pub wire_len: usize,
    pub len: usize,
    pub bytes: [u8; SNAP_LEN],
}

impl FrameHead {
    pub fn of(frame: &impl Frame) -> Self {
        let (mut bytes, len) = ([0; SNAP_LEN], frame.bytes().len().min(SNAP_LEN));
        bytes[..len].copy_from_slice(&frame.bytes()[..len]);
        Self {
            wire_len: frame.wire_len(),
            len,
            bytes,
        }
    }
}

/// By topic, how many events one worker had no room for.
pub type Losses = [AtomicU64; Topics::COUNT];

pub fn kind_of(verdict: Verdict) -> Option<EventKind> {
    match verdict {
        Verdict::Forward(ForwardReason::New) => Some(EventKind::Opened),
        Verdict::Forward(_) => None,
        Verdict::Audit(_) => Some(EventKind::Audited),
        Verdict::Drop(_) => Some(EventKind::Dropped),
    }
}
