//! The API of the daemon's control socket: its protocol, the reports that it returns, and a client.
//! `docs/operations.md` describes it.

mod address;
mod batch;
mod client;
mod monotonic;
mod protocol;
mod replication;
pub mod reports;

pub use address::{DEFAULT_RUNTIME_DIR, SOCKET_NAME, with_short_path};
pub use batch::{Batch, Encoded, Stage, Update};
pub use client::{Client, ClientError, Items};
pub use monotonic::Monotonic;
pub use protocol::{
    Command, Heartbeat, InForce, Line, MAX_BODY_BYTES, MAX_REQUEST_BYTES, Merged, Request,
    SharedBlocks, SideNames, Stored, VERSION,
};
pub use replication::{FlowReader, FlowWriter, NEXT_BATCH, REPLICATION_TIMEOUT};
