//! Frames and time in, verdicts out. `docs/tracking.md` says what the verdicts are.
//!
//! The engine does no I/O and reads no clock, so the daemon, `replay`, the tests and the benchmarks
//! all drive the same code. Each flow belongs to one [`Worker`], which keeps it in a private table;
//! a packet that arrives at another worker is handed over. Once built, a worker takes no lock and
//! allocates nothing, and it gives every frame back through a [`Sink`] exactly once.

mod conntrack;
mod counters;
mod frame;
mod memory;
mod parse;
mod rate;
pub mod settings;
mod time;
mod verdict;
mod wire;
mod worker;

pub use conntrack::{KeyBytes, Phase, Record, Sink};
pub use counters::{Counter, Counters};
pub use frame::{Arrival, Frame};
pub use rate::RateLimit;
pub use settings::Settings;
pub use time::Time;
pub use verdict::{CloseReason, DropReason, ForwardReason, FrameResult, Verdict};
pub use wire::{MAX_REJECT_LEN, Packet, build_reject};
pub use worker::{MAX_WORKERS, Setup, Simulation, Steering, Worker, WorkerBuilder};
