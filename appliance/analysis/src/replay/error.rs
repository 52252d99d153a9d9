//! Why a capture cannot be replayed. Packets are numbered from 1.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "not a pcap or pcapng capture. If it is compressed with another tool than gzip, \
         decompress it into standard input"
    )]
    NotACapture,
    #[error("the capture is cut off after packet {0}")]
    CutOff(u64),
    #[error("the capture is damaged after packet {0}: {1}")]
    Damaged(u64, String),
    #[error("packet {0} has link type {1}; picket reads Ethernet, Linux cooked, NFLOG and raw IP")]
    LinkType(u64, String),
    #[error("packet {0} is from interface {1}: add --interface {1}=CLUSTER")]
    Unmapped(u64, String),
    #[error(transparent)]
    Policy(#[from] picket_policy::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}
