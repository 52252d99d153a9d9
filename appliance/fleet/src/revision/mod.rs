//! Revisions of the policy, on their way from one exporter to any number of boxes.
//!
//! Each file is stored as chunks named by their SHA-256, so a revision moves only what changed. The
//! list of files is stored the same way. A small signed [`Head`] names its chunks, and is written
//! last. So the signature covers every byte, and a revision that is not whole cannot be applied.

mod follow;
mod keys;
mod publish;

use picket_model::Name;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

pub use self::follow::{Follower, Progress};
pub use self::keys::unverified;
pub use self::publish::Publisher;

pub const HEAD_KEY: &str = "head";
const CHUNKS: &str = "chunk";
/// A quarter of NATS's default limit on a message.
const CHUNK_BYTES: usize = 256 << 10;

/// Of the stored forms here.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Head {
    version: u32,
    /// Two fleets may share a key.
    fleet: String,
    /// Each is greater than the last.
    serial: u64,
    pub revision: Name,
    /// A JSON list of [`File`]s.
    files: Vec<ChunkId>,
}

#[derive(Serialize, Deserialize)]
struct File {
    name: Name,
    chunks: Vec<ChunkId>,
}

/// In hexadecimal.
type ChunkId = String;

fn id_of(chunk: &[u8]) -> ChunkId {
    hex::encode(digest(&SHA256, chunk))
}

fn key_of(chunk: &ChunkId) -> String {
    format!("{CHUNKS}.{chunk}")
}
