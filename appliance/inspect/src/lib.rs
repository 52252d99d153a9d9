//! Finds the requests in a TCP stream, so that policy can judge each before the server has all of
//! it. `docs/inspection.md` defines the behaviour.
//!
//! A [`Stream`] is given the segments of one connection, and says for each whether it may pass. It
//! never holds a segment. What it must remember is kept in the [`Workspace`]'s fixed pool, so
//! nothing here allocates once that is built.
//!
//! Bytes from the client are of two kinds. Heads and framing are *read*: in order, and once, and a
//! retransmission must equal them. Bodies are *skipped*, and may pass in any order.

mod context;
mod ending;
mod handshake;
mod http1;
mod http2;
mod pool;
mod reader;
mod refusal;
mod segment;
mod stream;
mod target;
mod tls;
mod unacknowledged;
mod workspace;

pub use context::{MAX_HEAD, MAX_HEADERS};
pub use pool::BUFFER_LEN;
pub use refusal::Refusal;
pub use segment::Segment;
pub use stream::Stream;
pub use workspace::Workspace;
