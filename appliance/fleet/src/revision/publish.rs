//! The exporter's end: keeps the policy bucket the same as a folder.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::kv::Store;
use bytes::Bytes;
use picket_model::Name;
use picket_model::store::Listing;
use picket_service::pages::Pages;
use picket_service::{nats, service};
use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::keys::PrivateKey;
use super::{CHUNK_BYTES, CHUNKS, ChunkId, File, HEAD_KEY, Head, VERSION, id_of, key_of};
use crate::bus::{self, Bucket, Bus};
use crate::{Config, job};

/// How often to check that the bucket is as it was left.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long a chunk outlives its last revision, for a box that is still fetching that.
const GRACE: Duration = Duration::from_secs(30);

pub struct Publisher {
    config: Arc<Config>,
    key: PrivateKey,
    folder: PathBuf,
    serial: u64,
}

impl Publisher {
    /// Reads the keys, and so finds what is wrong with them.
    pub fn new(config: Config, folder: &Path) -> Result<Self> {
        let settings = config.publish.as_ref();
        let settings = settings.context("add a [publish] table with a `private_key_file`")?;
        nats::options(&config.nats)?;
        Ok(Self {
            key: PrivateKey::read(&settings.private_key_file)?,
            config: Arc::new(config),
            folder: folder.into(),
            serial: 0,
        })
    }

    /// Publishes the revision that is in the folder.
    pub fn once(mut self) -> Result<()> {
        service::block_on(async {
            let config = self.config.clone();
            let mut shelf = self.take_stock(&Bus::connect(&config).await?).await?;
            self.publish(&mut shelf).await?;
            shelf.clear_out(Duration::ZERO).await
        })
    }

    /// Publishes from now on, whenever the result is called.
    pub fn start(mut self, pages: &Pages) -> Result<impl Fn() + use<>> {
        let help = "Whether NATS holds the latest policy.";
        let is_current = pages.register(IntGauge::new("picket_export_published", help)?)?;
        let written = Arc::new(Notify::new());
        let (bell, config) = (written.clone(), self.config.clone());
        job::start("publish", async move || {
            // What an earlier run left in the folder may be older than what the fleet has.
            written.notified().await;
            let work = async |bus: &Bus<'_>| {
                let ended = self.keep_current(bus, &written, &is_current).await;
                is_current.set(0);
                ended
            };
            Bus::keep(&config, "the fleet keeps its last revision", work).await
        })?;
        Ok(move || bell.notify_one())
    }

    async fn keep_current(
        &mut self,
        bus: &Bus<'_>,
        written: &Notify,
        is_current: &IntGauge,
    ) -> Result<Infallible> {
        let mut shelf = self.take_stock(bus).await?;
        loop {
            self.publish(&mut shelf).await?;
            if is_current.get() == 0 {
                log::info!("publishing to the fleet {}", self.config.fleet);
                is_current.set(1);
            }
            shelf.clear_out(GRACE).await?;
            if timeout(CHECK_INTERVAL, written.notified()).await.is_err() {
                let info = shelf.store.stream.get_info().await?;
                shelf.expect_last(info.state.last_sequence)?;
            }
        }
    }

    async fn take_stock(&mut self, bus: &Bus<'_>) -> Result<Shelf> {
        let store = bus.open_or_make(Bucket::Policy).await?;
        let (keys, fleet) = (self.key.public(), &self.config.fleet.0);
        let head = store.get(HEAD_KEY).await?;
        if let Some(Ok(head)) = head.map(|signed| keys.verify(&signed, fleet)) {
            self.serial = self.serial.max(head.serial);
        }
        let found = bus::keys(&store, CHUNKS).await?.into_iter();
        Ok(Shelf {
            unwanted: found.map(|chunk| (chunk, Instant::now())).collect(),
            last_sequence: store.stream.cached_info().state.last_sequence,
            store,
            revision: None,
            files: HashMap::new(),
            chunks: HashSet::new(),
        })
    }

    async fn publish(&mut self, shelf: &mut Shelf) -> Result<()> {
        let mut listing = Listing::read(&self.folder)?;
        if shelf.revision.as_ref() == Some(&listing.revision) {
            return Ok(());
        }
        // The exporter may replace the revision meanwhile. Each attempt keeps what it has stored.
        while let Err(why) = shelf.put_files(&listing).await {
            let latest = Listing::read(&self.folder)?;
            if latest.revision == listing.revision || !why.is::<picket_model::Error>() {
                return Err(why);
            }
            listing = latest;
        }
        let files = listing.files.iter().map(|name| File {
            name: name.clone(),
            chunks: shelf.files[name].clone(),
        });
        let files: Vec<_> = files.collect();
        // The clock carries the order over the loss of both this process and the bucket.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.serial = (self.serial + 1).max(now.as_millis() as u64);
        let head = Head {
            version: VERSION,
            fleet: self.config.fleet.to_string(),
            serial: self.serial,
            revision: listing.revision,
            files: shelf.put_chunks(&serde_json::to_vec(&files)?).await?,
        };
        shelf.put(HEAD_KEY, self.key.sign(&head)?.into()).await?;
        shelf.keep_only(head, files);
        Ok(())
    }
}

/// The bucket, and what one connection knows to be in it.
struct Shelf {
    store: Store,
    last_sequence: u64,
    revision: Option<Name>,
    files: HashMap<Name, Vec<ChunkId>>,
    chunks: HashSet<ChunkId>,
    /// Each with the time since which it is.
    unwanted: HashMap<ChunkId, Instant>,
}

impl Shelf {
    /// Whoever else writes may have spoilt anything, so all must then be stored again.
    fn expect_last(&self, sequence: u64) -> Result<()> {
        ensure!(
            sequence == self.last_sequence,
            "{} was changed by someone else, perhaps a second exporter",
            self.store.name
        );
        Ok(())
    }

    async fn put(&mut self, key: &str, value: Bytes) -> Result<()> {
        let sequence = self.store.put(key, value).await?;
        self.last_sequence += 1;
        self.expect_last(sequence)
    }

    async fn put_chunks(&mut self, bytes: &[u8]) -> Result<Vec<ChunkId>> {
        let mut ids = Vec::new();
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let id = ids.push_mut(id_of(chunk));
            self.unwanted.remove(id);
            if self.chunks.insert(id.clone()) {
                self.put(&key_of(id), Bytes::copy_from_slice(chunk)).await?;
            }
        }
        Ok(ids)
    }

    async fn put_files(&mut self, listing: &Listing) -> Result<()> {
        for name in &listing.files {
            if !self.files.contains_key(name) {
                let chunks = self.put_chunks(listing.text(name)?.as_bytes()).await?;
                self.files.insert(name.clone(), chunks);
            }
        }
        Ok(())
    }

    fn keep_only(&mut self, head: Head, files: Vec<File>) {
        self.files = HashMap::from_iter(files.into_iter().map(|file| (file.name, file.chunks)));
        let wanted: HashSet<_> = self.files.values().flatten().chain(&head.files).collect();
        let unwanted = self.chunks.extract_if(|chunk| !wanted.contains(chunk));
        (self.unwanted).extend(unwanted.map(|chunk| (chunk, Instant::now())));
        self.revision = Some(head.revision);
    }

    async fn clear_out(&mut self, grace: Duration) -> Result<()> {
        for (chunk, _) in self
            .unwanted
            .extract_if(|_, since| since.elapsed() >= grace)
        {
            // Deleting the key would leave a marker for ever.
            let subject = self.store.prefix.clone() + &key_of(&chunk);
            self.store.stream.purge().filter(subject).await?;
        }
        Ok(())
    }
}
