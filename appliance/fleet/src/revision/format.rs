//! How a revision is stored in NATS.
//!
//! Each file is stored as chunks named by their SHA-256, so a revision transfers only what has
//! changed. The list of files is stored the same way. A small signed [`Head`] names the list's
//! chunks, and is written last. So the signature covers every byte, and an incomplete revision
//! cannot be applied.

use picket_model::{LiveCluster, Name};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

pub const HEAD_KEY: &str = "head";
pub const CHUNKS: &str = "chunk";
/// A quarter of NATS's default limit on a message.
pub const CHUNK_BYTES: usize = 256 << 10;

/// The version of this format.
pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    /// Two fleets may share a key, so the signature must name the fleet.
    pub fleet: String,
    /// Increases with every head, so that a box can refuse a replayed one.
    pub serial: u64,
    pub revision: Name,
    /// The chunks of a JSON list of [`File`]s.
    pub files: Vec<ChunkId>,
    /// When each live cluster was last confirmed current. A new head may differ only in this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub live: Vec<LiveCluster>,
}

#[derive(Serialize, Deserialize)]
pub struct File {
    pub name: Name,
    pub chunks: Vec<ChunkId>,
}

/// A SHA-256 digest in hexadecimal.
pub type ChunkId = String;

pub fn id_of(chunk: &[u8]) -> ChunkId {
    hex::encode(digest(&SHA256, chunk))
}

pub fn key_of(chunk: &ChunkId) -> String {
    format!("{CHUNKS}.{chunk}")
}
