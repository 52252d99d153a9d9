//! Verdicts and ended flows, on their way from the workers to whoever listens.
//!
//! A worker's [`Observer`] copies what is wanted into wait-free rings. One thread, the [`Relay`],
//! merges them by time, puts names to addresses and rules, and offers the events to each listener.
//! Whatever finds a ring or a queue full is counted as that listener's loss, and nobody waits.

mod feed;
mod flow_log;
mod observer;
mod relay;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use picket_engine::{CloseReason, FrameResult, Packet, Record};
use picket_policy::Side;

pub use self::feed::{Feed, Interest, Topics};
pub use self::flow_log::{FlowLog, FlowLogSettings, LogCounts};
pub use self::observer::{Observed, Observer};
pub use self::relay::Relay;
use crate::reload::Edition;

/// The bytes that a capture keeps of a frame: enough for every header, inside tunnels too.
const SNAP_LEN: usize = 512;

/// Something that a worker saw.
struct Sighting {
    at: Instant,
    /// Its rule id and its addresses mean something only to this.
    edition: Arc<Edition>,
    what: Seen,
}

enum Seen {
    Verdict(FrameResult, [Side; 2], Option<Packet>),
    Closing(Record, CloseReason),
}

struct Snap {
    wire_len: usize,
    len: usize,
    bytes: [u8; SNAP_LEN],
}

/// What one worker could not report, by topic.
type Losses = [AtomicU64; Topics::COUNT];
