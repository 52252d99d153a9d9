//! Frames and time in, verdicts out. `docs/tracking.md` says what the verdicts are.
//!
//! The engine does no I/O and reads no clock, so the daemon, `replay`, the tests and the benchmarks
//! all drive the same code. Each flow belongs to one [`Worker`], which keeps it in a private table;
//! a packet that arrives at another worker is handed over. Once built, a worker takes no lock and
//! allocates nothing, and it gives every frame back through a [`Sink`] exactly once.

mod admission;
mod answer;
mod control;
mod counters;
mod docket;
mod flow;
mod fragments;
mod frame;
mod hash;
mod index;
mod key;
mod memory;
mod packet;
mod parse;
mod rate;
pub mod settings;
mod simulation;
mod steering;
mod time;
mod tracker;
mod verdict;
mod worker;

pub use answer::{MAX_REJECT_LEN, build_reject};
pub use counters::{Counter, Counters};
pub use flow::{KeyBytes, Phase, Record};
pub use frame::{Arrival, Frame, Sink};
pub use packet::Packet;
pub use rate::RateLimit;
pub use settings::Settings;
pub use simulation::Simulation;
pub use steering::Steering;
pub use time::Time;
pub use verdict::{CloseReason, DropReason, ForwardReason, FrameResult, Verdict};
pub use worker::{MAX_WORKERS, Setup, Worker, WorkerBuilder};
