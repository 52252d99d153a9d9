//! A box's side: keeps a policy folder at the latest complete, signed revision.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::kv::Store;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use picket_model::Name;
use picket_model::store::{self, Listing};
use picket_service::secret;
use tokio::time::Instant;

use super::format::{CHUNK_BYTES, ChunkId, File, HEAD_KEY, Head, id_of, key_of};
use super::keys::PublicKeys;
use crate::config::{Config, Follow};
use crate::connection::{self, Bucket, Connection};
use crate::lock::lock;
use crate::metrics::{Metrics, RefusalReason};

/// A file in the policy folder, with the serial of the newest head that this box has accepted.
const SERIAL_FILE: &str = ".serial";
/// How often to fetch the head, in case the notification of a new one was lost.
const POLL: Duration = Duration::from_secs(2);
const CONCURRENT_FETCHES: usize = 8;

#[derive(Clone, Default)]
pub struct Progress {
    /// The revision that was last written to the folder.
    pub revision: Option<Name>,
    /// Why it is not the latest revision, if it is not.
    pub problem: Option<String>,
}

pub struct Follower {
    config: Arc<Config>,
    keys: PublicKeys,
    folder: PathBuf,
    serial: u64,
    /// The last head that was applied or refused.
    last_head: Bytes,
    /// The files that are known to be in the folder.
    present: HashMap<Name, Vec<ChunkId>>,
    /// The chunks fetched so far for an incomplete revision. The next revision needs most of them
    /// too.
    fetched: HashMap<ChunkId, Bytes>,
    progress: Arc<Mutex<Progress>>,
    metrics: Metrics,
}

fn read_serial(folder: &Path) -> Result<u64> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let path = folder.join(SERIAL_FILE);
    if !path.try_exists()? {
        return Ok(0);
    }
    let serial = secret::read(&path)?.trim().parse().ok();
    let remedy = "remove it, and the next signed revision is accepted however old it is";
    serial.with_context(|| format!("{} is damaged: {remedy}", path.display()))
}

impl Follower {
    pub fn new(config: &Arc<Config>, settings: &Follow, metrics: &Metrics) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            keys: PublicKeys::read(&settings.public_key_file)?,
            folder: settings.policy.clone(),
            serial: read_serial(&settings.policy)?,
            last_head: Bytes::new(),
            present: HashMap::new(),
            fetched: HashMap::new(),
            progress: Arc::default(),
            metrics: metrics.clone(),
        })
    }

    pub fn progress(&self) -> Arc<Mutex<Progress>> {
        self.progress.clone()
    }

    pub async fn run(mut self) -> Infallible {
        let config = self.config.clone();
        let work = async |nats: &Connection<'_>| {
            let Err(why) = self.follow(nats).await;
            lock(&self.progress).problem =
                Some(format!("not following the fleet's policy: {why:#}"));
            Err(why)
        };
        Connection::retry_forever(&config, "the current policy stays in force", work).await
    }

    async fn follow(&mut self, nats: &Connection<'_>) -> Result<Infallible> {
        let store = nats.open(Bucket::Policy).await;
        let store = store.context("nothing may have been published yet")?;
        let mut heads = nats
            .client
            .subscribe(store.prefix.clone() + HEAD_KEY)
            .await?;
        let mut signed = store.get(HEAD_KEY).await?;
        self.last_head.clear();
        loop {
            while let Some(Some(newer)) = heads.next().now_or_never() {
                signed = Some(newer.payload);
            }
            if let Some(signed) = signed.filter(|signed| *signed != self.last_head) {
                self.handle_head(signed, &store).await;
            }
            signed = match connection::next(&mut heads, Instant::now() + POLL).await? {
                Some(announced) => Some(announced.payload),
                None => store.get(HEAD_KEY).await?,
            };
        }
    }

    async fn handle_head(&mut self, signed: Bytes, store: &Store) {
        let verified = self.keys.verify(&signed, &self.config.fleet.0);
        let problem = match verified {
            Ok(head) if head.serial >= self.serial => {
                let applied = self.apply(&head, store).await;
                if applied.is_ok() {
                    self.last_head = signed;
                }
                let failed = |why| format!("cannot apply revision {}: {why:#}", head.revision);
                applied.err().map(failed)
            }
            refused => {
                let refusal = refused.err().unwrap_or(RefusalReason::Replayed);
                self.metrics.revisions_refused.count(refusal);
                self.last_head = signed;
                let why = match refusal {
                    RefusalReason::Forged => "is not signed by a key in `public_key_file`",
                    RefusalReason::Replayed => "is older than this box's, or another fleet's",
                    RefusalReason::Unreadable => "needs a later release of picket",
                };
                Some(format!("the revision in NATS {why}"))
            }
        };
        let last = &mut lock(&self.progress).problem;
        match &problem {
            _ if problem == *last => {}
            Some(problem) => log::warn!("the current policy stays in force: {problem}"),
            None => log::info!("following the policy of the fleet {}", self.config.fleet),
        }
        *last = problem;
    }

    async fn apply(&mut self, head: &Head, store: &Store) -> Result<()> {
        self.fetch(head.files.iter().collect(), store).await?;
        let files: Vec<File> = serde_json::from_slice(&self.join(&head.files))?;
        let local = Listing::read(&self.folder).ok();
        let missing = files.iter().filter(|file| !self.has(file, local.as_ref()));
        let missing: Vec<_> = missing.collect();
        let wanted: HashSet<_> = missing.iter().flat_map(|file| &file.chunks).collect();
        self.fetched.retain(|chunk, _| wanted.contains(chunk));
        self.fetch(wanted, store).await?;

        let text = |file: &File| {
            Ok((
                file.name.clone(),
                String::from_utf8(self.join(&file.chunks))?,
            ))
        };
        let texts = missing.into_iter().map(text).collect::<Result<_>>()?;
        // The serial is written first. After a crash between the two writes, this head is applied
        // again.
        let (path, line) = (self.folder.join(SERIAL_FILE), format!("{}\n", head.serial));
        store::replace_file(&path, line.as_bytes(), 0o644)
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.serial = head.serial;
        let names: Vec<_> = files.iter().map(|file| file.name.clone()).collect();
        store::install(&self.folder, &names, &head.live, &texts)?;

        self.present = HashMap::from_iter(files.into_iter().map(|file| (file.name, file.chunks)));
        self.fetched = HashMap::new();
        let earlier = lock(&self.progress).revision.replace(head.revision.clone());
        if earlier.as_ref() != Some(&head.revision) {
            self.metrics.revisions.inc();
        }
        Ok(())
    }

    fn has(&self, file: &File, local: Option<&Listing>) -> bool {
        if self.present.get(&file.name) == Some(&file.chunks) {
            return self.folder.join(&file.name).exists();
        }
        let text = local.and_then(|local| local.text(&file.name).ok());
        let ids = |text: String| Vec::from_iter(text.as_bytes().chunks(CHUNK_BYTES).map(id_of));
        text.is_some_and(|text| ids(text) == file.chunks)
    }

    async fn fetch(&mut self, mut chunks: HashSet<&ChunkId>, store: &Store) -> Result<()> {
        chunks.retain(|chunk| !self.fetched.contains_key(*chunk));
        let get = async |chunk| (chunk, store.get(key_of(chunk)).await);
        let mut answers = stream::iter(chunks)
            .map(get)
            .buffer_unordered(CONCURRENT_FETCHES);
        while let Some((chunk, answer)) = answers.next().await {
            let bytes = answer?.context("a chunk of it is missing")?;
            if id_of(&bytes) != *chunk {
                self.metrics.revisions_refused.count(RefusalReason::Forged);
                bail!("a chunk of it has been altered");
            }
            self.fetched.insert(chunk.clone(), bytes);
        }
        Ok(())
    }

    /// Concatenates chunks that have been fetched.
    fn join(&self, chunks: &[ChunkId]) -> Vec<u8> {
        let pieces: Vec<&[u8]> = chunks.iter().map(|chunk| &*self.fetched[chunk]).collect();
        pieces.concat()
    }
}
