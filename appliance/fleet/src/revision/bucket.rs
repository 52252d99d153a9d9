//! The policy bucket, and what the exporter knows to be in it.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_nats::jetstream::kv::Store;
use async_nats::jetstream::{self, ErrorCode};
use bytes::Bytes;
use picket_model::Name;
use picket_model::store::Listing;
use serde_json::{Value, json};

use super::format::{CHUNK_BYTES, CHUNKS, ChunkId, File, HEAD_KEY, Head, id_of, key_of};
use crate::connection;

/// However fast a cluster changes, at most this many unused chunks are kept, or twice as many as
/// are in use if that is more.
const MAX_UNUSED_CHUNKS: usize = 1024;

pub struct PolicyBucket {
    jetstream: jetstream::Context,
    store: Store,
    /// Cleared once NATS has refused to delete a message.
    may_delete: bool,
    last_sequence: u64,
    /// The chunks that the head in the bucket refers to.
    published: HashSet<ChunkId>,
    /// The files and chunks that this connection has stored, and so knows to be intact.
    files: HashMap<Name, Vec<ChunkId>>,
    chunks: HashSet<ChunkId>,
    /// The other chunks in the bucket, each with the time since which it has been unused.
    unused: HashMap<ChunkId, Instant>,
}

/// Whether NATS refused a write because the stream, the account or the server is full.
pub fn is_full(error: &anyhow::Error) -> bool {
    const CODES: [ErrorCode; 4] = [
        ErrorCode::STREAM_STORE_FAILED,
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::STORAGE_RESOURCES_EXCEEDED,
    ];
    let mut causes = (error.chain()).filter_map(|it| it.downcast_ref::<jetstream::Error>());
    causes.any(|cause| CODES.contains(&cause.error_code()))
}

impl PolicyBucket {
    /// `head` is the one in the bucket, if it is ours.
    pub async fn open(
        jetstream: jetstream::Context,
        store: Store,
        head: Option<&Head>,
    ) -> Result<Self> {
        let mut published = HashSet::from_iter(head.iter().flat_map(|it| it.files.clone()));
        let mut file_list = Vec::new();
        for chunk in head.iter().flat_map(|head| &head.files) {
            file_list.extend(store.get(key_of(chunk)).await?.unwrap_or_default());
        }
        let files: Vec<File> = serde_json::from_slice(&file_list).unwrap_or_default();
        published.extend(files.into_iter().flat_map(|file| file.chunks));
        let found = connection::keys(&store, CHUNKS).await?.into_iter();
        Ok(Self {
            unused: found.map(|chunk| (chunk, Instant::now())).collect(),
            last_sequence: store.stream.cached_info().state.last_sequence,
            jetstream,
            store,
            may_delete: true,
            published,
            files: HashMap::new(),
            chunks: HashSet::new(),
        })
    }

    /// Fails if anyone else has written to the bucket, or removed anything from it. A purge leaves
    /// the last sequence number as it was, so the keys are counted too.
    pub async fn verify(&self) -> Result<()> {
        let state = self.store.stream.get_info().await?.state;
        let has_head = usize::from(!self.files.is_empty());
        let keys = self.chunks.len() + self.unused.len() + has_head;
        self.ensure_unchanged(
            state.last_sequence == self.last_sequence && state.subjects_count >= keys as u64,
        )
    }

    /// The error makes the publisher reconnect and store everything again.
    fn ensure_unchanged(&self, is_unchanged: bool) -> Result<()> {
        ensure!(
            is_unchanged,
            "{} was changed by someone else, perhaps by a purge or a second exporter",
            self.store.name
        );
        Ok(())
    }

    async fn put(&mut self, key: &str, value: Bytes) -> Result<()> {
        let sequence = self.store.put(key, value).await?;
        self.last_sequence += 1;
        self.ensure_unchanged(sequence == self.last_sequence)
    }

    pub async fn put_chunks(&mut self, bytes: &[u8]) -> Result<Vec<ChunkId>> {
        let mut ids = Vec::new();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let id = ids.push_mut(id_of(chunk));
            if !self.chunks.contains(id) {
                self.put(&key_of(id), Bytes::copy_from_slice(chunk)).await?;
                self.unused.remove(id);
                self.chunks.insert(id.clone());
            }
        }
        Ok(ids)
    }

    /// Stores those of the listing's files that are not stored yet, and returns them all.
    pub async fn put_files(&mut self, listing: &Listing) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for name in &listing.files {
            let chunks = match self.files.get(name) {
                Some(chunks) => chunks.clone(),
                None => self.put_chunks(listing.text(name)?.as_bytes()).await?,
            };
            let name = name.clone();
            files.push(File { name, chunks });
        }
        Ok(files)
    }

    /// Makes a revision the current one. `signed` is its `head`, and its chunks have been stored.
    pub async fn put_head(&mut self, head: &Head, signed: Bytes, files: Vec<File>) -> Result<()> {
        self.put(HEAD_KEY, signed).await?;
        self.files = HashMap::from_iter(files.into_iter().map(|file| (file.name, file.chunks)));
        let chunks = self.files.values().flatten().chain(&head.files);
        self.published = chunks.cloned().collect();
        self.release_unpublished();
        Ok(())
    }

    fn release_unpublished(&mut self) {
        let released = self.chunks.extract_if(|it| !self.published.contains(it));
        (self.unused).extend(released.map(|chunk| (chunk, Instant::now())));
    }

    /// Removes the chunks that the current revision has not needed for `grace`.
    pub async fn remove_unused(&mut self, grace: Duration) -> Result<()> {
        self.release_unpublished();
        let unused = (self.unused.iter()).filter(|(chunk, _)| !self.published.contains(*chunk));
        let mut unused = Vec::from_iter(unused.map(|(chunk, since)| (*since, chunk.clone())));
        unused.sort();
        let excess = (unused.len()).saturating_sub(MAX_UNUSED_CHUNKS.max(2 * self.published.len()));
        for (at, (since, chunk)) in unused.into_iter().enumerate() {
            if at < excess || since.elapsed() >= grace {
                self.remove(&key_of(&chunk)).await?;
                self.unused.remove(&chunk);
            }
        }
        Ok(())
    }

    /// Deletes the key's message from the stream, since a key-value delete would leave a marker.
    ///
    /// A purge of the key is only the second choice: NATS 2.9.10 keeps counting purged bytes against
    /// its storage limit, so a cluster that changes often would fill it.
    async fn remove(&mut self, key: &str) -> Result<()> {
        if self.may_delete
            && let Some(entry) = self.store.entry(key).await?
        {
            let subject = format!("STREAM.MSG.DELETE.{}", self.store.stream_name);
            let request = json!({ "seq": entry.revision, "no_erase": true });
            let response = self
                .jetstream
                .request::<_, _, Value>(subject.clone(), &request)
                .await;
            if response.is_ok_and(|response| response["success"] == true) {
                return Ok(());
            }
            self.may_delete = false;
            log::warn!(
                "cannot delete messages from {}, so purging them, which older NATS servers still \
                 count as used storage: allow $JS.API.{subject} as in deploy/nats-fleet.conf",
                self.store.name
            );
        }
        let subject = self.store.prefix.clone() + key;
        self.store.stream.purge().filter(subject).await?;
        Ok(())
    }
}
