//! The real engine between two sides, on a clock that the scenario advances.
//!
//! Successive frames enter successive queues, so with several workers most are handed off. After
//! every scenario the rig checks that each frame was emitted exactly once, and that the workers'
//! counters agree with the verdicts.

mod frame_log;
mod harness;
mod plan;
pub mod world;

pub use frame_log::{Emitted, FrameId};
pub use harness::{EAST, Rig, WEST, everywhere};
pub use plan::{Plan, Variant};
