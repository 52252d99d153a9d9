//! Runs a capture through the real engine, using the capture's timestamps as the clock. See
//! `docs/replay.md`.

mod capture;
mod dropped;
mod error;
mod link;
mod nflog;
mod replayer;
mod report;
mod sides;
mod summary;

pub use capture::{Capture, Record};
pub use dropped::DropWriter;
pub use error::Error;
pub use replayer::{PacketResult, Replayer};
pub use report::Report;
pub use sides::{InterfaceMapping, SideMap};
pub use summary::Summary;
