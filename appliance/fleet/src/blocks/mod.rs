//! Blocks for every box of a fleet.
//!
//! They are one signed value in a bucket of their own, so they need no exporter to be running. A box
//! merges the list into its own, so a list that NATS has lost or rolled back lifts no block.

mod follow;
mod format;
mod publish;

pub use self::follow::BlockFollower;
pub use self::publish::FleetBlocks;
