//! Runs a capture through the real engine, on the capture's own clock. See `docs/replay.md`.

mod capture;
mod dropped;
mod link;
mod player;
mod report;
mod summary;
mod wiring;

use std::io;

pub use capture::{Capture, Record};
pub use dropped::DropWriter;
pub use player::{Played, Player};
pub use report::Report;
pub use summary::Summary;
pub use wiring::{Mapping, Wiring};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a pcap or pcapng capture. If it is compressed, unpack it into standard input")]
    NotACapture,
    #[error("the capture is cut off after packet {0}")]
    CutOff(u64),
    #[error("the capture is damaged after packet {0}: {1}")]
    Damaged(u64, String),
    #[error("packet {0} has link type {1}; picket reads Ethernet, Linux cooked and raw IP")]
    LinkType(u64, String),
    #[error("packet {0} is from interface {1}: add --interface {1}=CLUSTER")]
    Unmapped(u64, String),
    #[error(transparent)]
    Policy(#[from] picket_policy::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
