//! The client's end of the connections that copy flows between the boxes of a pair.
//!
//! After the first JSON line a connection is binary. Each batch is requested or acknowledged with
//! one byte, so neither end reads ahead, and the slower one sets the pace.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::batch::Batch;
use crate::client::{Client, ClientError};
use crate::protocol::{Command, SideNames};

/// How long either end waits for the other.
pub const REPLICATION_TIMEOUT: Duration = Duration::from_secs(30);
/// Requests the next batch, or acknowledges the last.
pub const NEXT_BATCH: [u8; 1] = [b'\n'];

/// Reads all of a daemon's flows, and then their changes.
pub struct FlowReader {
    pub sides: SideNames,
    stream: UnixStream,
}

impl FlowReader {
    pub fn open(client: &Client) -> Result<Self, ClientError> {
        let (sides, stream) = client.begin(Command::Outflow, REPLICATION_TIMEOUT)?;
        Ok(Self { sides, stream })
    }

    /// Waits for a fraction of a second at most. The batch may be empty.
    pub fn next_batch(&mut self) -> Result<Batch, ClientError> {
        let batch = (self.stream.write_all(&NEXT_BATCH)).and_then(|()| Batch::read(&self.stream));
        batch.map_err(|_| ClientError::HungUp)
    }
}

/// Writes flows into a daemon's tables. A standby is in step only while one is open.
pub struct FlowWriter(UnixStream);

impl FlowWriter {
    /// `sides` are the sending box's. With `mirror`, the flows written replace all that the daemon
    /// has. Without it they are merged in.
    pub fn open(client: &Client, sides: SideNames, mirror: bool) -> Result<Self, ClientError> {
        let ((), stream) = client.begin(Command::Inflow { sides, mirror }, REPLICATION_TIMEOUT)?;
        Ok(Self(stream))
    }

    pub fn apply(&mut self, batch: &Batch) -> Result<(), ClientError> {
        let applied = (batch.write(&self.0)).and_then(|()| self.0.read_exact(&mut [0]));
        applied.map_err(|_| ClientError::HungUp)
    }
}
