//! A worker is one core's part of the engine: it parses frames, hands them to the worker that owns
//! their flow, and emits their verdicts.

mod api;
mod dispatch;
mod handoff;
mod inspector;
mod new_flows;
mod output;
mod pipeline;
mod records;
mod ring_shares;
mod setup;
mod simulation;
mod steering;
mod usage;

pub use api::Worker;
pub use setup::{MAX_WORKERS, Setup, WorkerBuilder};
pub use simulation::Simulation;
pub use steering::Steering;
