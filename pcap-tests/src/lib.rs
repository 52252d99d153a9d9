//! Packet scenarios and live tests.

pub mod frames;
pub mod fuzzing;
#[cfg(feature = "live")]
pub mod live;
pub mod rig;
