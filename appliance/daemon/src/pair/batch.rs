//! Changed flows on their way from one box to the other.

use std::io::{self, ErrorKind, Read, Write};

use picket_engine::Record;

use crate::flows::Encoded;

/// A byte that says whether the flow is gone, then its record.
const UPDATE_LEN: usize = 1 + Record::LEN;

/// How far a series of batches has come, with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Copying = 0,
    /// Every flow has been sent, and changes follow.
    Following = 1,
    /// Every flow has been sent, and the sender is a standby, so nothing follows.
    Over = 2,
}

pub(super) enum Update {
    Flow(Record),
    Gone(Record),
}

/// A byte for the [`Stage`], then any number of updates.
pub struct Batch(Vec<u8>);

impl Batch {
    /// Under NATS's default limit on a message, which is 1 MiB.
    pub const MAX_BYTES: usize = 900 << 10;

    pub(super) fn new() -> Self {
        Self(vec![Stage::Copying as u8])
    }

    pub(super) fn push(&mut self, is_gone: bool, flow: &Encoded) {
        self.0.push(is_gone.into());
        self.0.extend_from_slice(flow);
    }

    pub(super) fn set_stage(&mut self, stage: Stage) {
        self.0[0] = stage as u8;
    }

    pub fn stage(&self) -> Stage {
        match self.0[0] {
            0 => Stage::Copying,
            1 => Stage::Following,
            _ => Stage::Over,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.0.len() / UPDATE_LEN
    }

    /// `None` if any is not a flow's.
    pub(super) fn updates(&self) -> Option<Vec<Update>> {
        let update = |[kind, record @ ..]: &[u8; UPDATE_LEN]| match kind {
            0 => Record::decode(record).map(Update::Flow),
            1 => Record::decode(record).map(Update::Gone),
            _ => None,
        };
        self.0[1..].as_chunks().0.iter().map(update).collect()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn from_bytes(bytes: Vec<u8>) -> io::Result<Self> {
        let fits = bytes.len() % UPDATE_LEN == 1 && bytes.len() <= Self::MAX_BYTES;
        match fits && bytes[0] <= Stage::Over as u8 {
            true => Ok(Self(bytes)),
            false => Err(Self::garbled()),
        }
    }

    pub(super) fn garbled() -> io::Error {
        io::Error::new(ErrorKind::InvalidData, "not a batch of flows")
    }

    /// On a stream, its length comes first.
    pub(crate) fn write(&self, mut to: impl Write) -> io::Result<()> {
        to.write_all(&(self.0.len() as u32).to_le_bytes())?;
        to.write_all(&self.0)
    }

    pub(crate) fn read(mut from: impl Read) -> io::Result<Self> {
        let mut length = [0; 4];
        from.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > Self::MAX_BYTES {
            return Err(Self::garbled());
        }
        let mut bytes = vec![0; length];
        from.read_exact(&mut bytes)?;
        Self::from_bytes(bytes)
    }
}
