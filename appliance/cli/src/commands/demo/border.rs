//! What the demo's script needs from its two back ends, the live one and the replay.

use std::net::SocketAddrV4;

use anyhow::Result;
use picket_engine::DropReason;
use picket_model::{Document, Policy};
use picket_policy::{Block, BlockRequest};

/// A pod, with the port that it connects from or listens on.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub cluster: &'a str,
    pub address: SocketAddrV4,
}

/// Two clusters with picket between them.
pub trait Border {
    type Connection;

    /// A few lines that tell the user how the demo is being run.
    fn description(&self) -> String;

    /// Tries to open a TCP connection. `None` means that policy denied its SYN.
    fn connect(&mut self, client: Endpoint, server: Endpoint) -> Result<Option<Self::Connection>>;

    /// Sends a message and returns whether it was answered. If not, the flow was cut for `reason`.
    fn exchange(
        &mut self,
        connection: &mut Self::Connection,
        message: &[u8],
        reason: DropReason,
    ) -> Result<bool>;

    /// Returns once the new policy is enforced.
    fn apply(&mut self, document: Document) -> Result<()>;

    /// Returns the blocks once they are enforced.
    fn block(&mut self, request: &BlockRequest) -> Result<Vec<Block>>;

    /// The policy in force.
    fn policy(&self) -> &Policy;

    /// How many packets were forwarded, and how many dropped.
    fn totals(&self) -> Result<(u64, u64)>;
}
