//! A batch of flow updates, sent from one box of a pair to the other.

use std::io::{self, ErrorKind, Read, Write};

use picket_engine::Record;

/// A [`Record`] in its stored form.
pub type Encoded = [u8; Record::LEN];

/// A byte that says whether the flow was removed, then its record.
const UPDATE_LEN: usize = 1 + Record::LEN;

/// The progress of the copy, once this batch has been applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Copying = 0,
    /// Every flow has been sent, and changes follow.
    Following = 1,
    /// Every flow has been sent, and the sender is a standby, so nothing follows.
    Over = 2,
}

pub enum Update {
    Flow(Record),
    Removed(Record),
}

/// A byte for the [`Stage`], then any number of updates.
pub struct Batch(Vec<u8>);

impl Batch {
    /// Under NATS's default limit on a message, which is 1 MiB.
    pub const MAX_BYTES: usize = 900 << 10;

    pub fn empty() -> Self {
        Self(vec![Stage::Copying as u8])
    }

    pub fn push(&mut self, is_removed: bool, flow: &Encoded) {
        self.0.push(is_removed.into());
        self.0.extend_from_slice(flow);
    }

    pub fn set_stage(&mut self, stage: Stage) {
        self.0[0] = stage as u8;
    }

    pub fn stage(&self) -> Stage {
        match self.0[0] {
            0 => Stage::Copying,
            1 => Stage::Following,
            _ => Stage::Over,
        }
    }

    pub fn count(&self) -> usize {
        self.0.len() / UPDATE_LEN
    }

    /// `None` if any update is malformed.
    pub fn updates(&self) -> Option<Vec<Update>> {
        let update = |[kind, record @ ..]: &[u8; UPDATE_LEN]| match kind {
            0 => Record::decode(record).map(Update::Flow),
            1 => Record::decode(record).map(Update::Removed),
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

    fn garbled() -> io::Error {
        io::Error::new(ErrorKind::InvalidData, "not a batch of flows")
    }

    /// Writes the batch to a stream, preceded by its length.
    pub fn write(&self, mut to: impl Write) -> io::Result<()> {
        to.write_all(&(self.0.len() as u32).to_le_bytes())?;
        to.write_all(&self.0)
    }

    pub fn read(mut from: impl Read) -> io::Result<Self> {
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
