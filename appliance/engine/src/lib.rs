//! The packet engine: frames and time in, verdicts out. `docs/tracking.md` defines the verdicts.
//!
//! The engine does no I/O and reads no clock, so the daemon, `replay`, the tests and the benchmarks
//! all run the same code. Each flow belongs to one [`Worker`], which keeps it in a private table. A
//! packet that arrives at another worker is handed off. Once built, a worker takes no lock and
//! allocates nothing, and it returns every frame through a [`Sink`] exactly once.
//!
//! Each of the four large modules uses only those before it: `wire` (what packets contain), `parse`
//! (frame to packet), `conntrack` (packet to verdict) and `worker` (batches and handoff).

mod conntrack;
mod counters;
mod frame;
mod memory;
mod parse;
mod rate;
mod request;
pub mod settings;
mod time;
mod verdict;
mod wire;
mod worker;

pub use conntrack::{Ends, FIRST_EPHEMERAL_PORT, FlowView, KeyBytes, Phase, Record, Sink, Uptake};
pub use counters::{Counter, Counters};
pub use frame::{Arrival, Frame};
pub use rate::RateLimit;
pub use request::{DeniedRequest, RequestSummary};
pub use settings::Settings;
pub use time::Time;
pub use verdict::{CloseReason, DropReason, ForwardReason, FrameResult, Verdict};
pub use wire::{Direction, MAX_REJECT_LEN, Packet, build_reject};
pub use worker::{MAX_WORKERS, Setup, Simulation, Steering, Worker, WorkerBuilder};
