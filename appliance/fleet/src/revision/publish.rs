//! The exporter's side: keeps the policy bucket equal to a folder.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use picket_model::store::Listing;
use picket_model::{LiveCluster, Name};
use picket_service::logging::RepeatedError;
use picket_service::monitoring::Monitoring;
use picket_service::{nats, runtime};
use prometheus::IntGauge;
use tokio::sync::watch;
use tokio::time::timeout;

use super::bucket::{PolicyBucket, is_full};
use super::format::{HEAD_KEY, Head, VERSION};
use super::keys::PrivateKey;
use crate::config::Config;
use crate::connection::{Bucket, Connection};

/// How often to check that nobody else has changed the bucket.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long an unused chunk is kept, for boxes that are still fetching an earlier revision.
const GRACE: Duration = Duration::from_secs(30);
/// The longest that the exporter waits to learn whether NATS has room for a revision.
const MAX_WAIT: Duration = Duration::from_secs(30);

pub struct Publisher {
    config: Arc<Config>,
    key: PrivateKey,
    folder: PathBuf,
    serial: u64,
    /// What this connection last published.
    published: Option<(Name, Vec<LiveCluster>)>,
}

#[derive(Default)]
struct Status {
    is_connected: bool,
    /// The number of the last request that was handled.
    handled: u64,
    /// Set if NATS had no room for it.
    full: Option<String>,
}

/// Controls a publisher that runs in the background.
pub struct PublishHandle {
    requests: watch::Sender<u64>,
    status: watch::Receiver<Status>,
}

impl PublishHandle {
    /// Publishes the folder. Fails only if NATS has no room for it. While NATS is unreachable this
    /// returns at once, and the folder is published when NATS is back.
    pub async fn publish(&self) -> Result<()> {
        self.requests.send_modify(|number| *number += 1);
        let (number, mut status) = (*self.requests.borrow(), self.status.clone());
        let done = status.wait_for(|status| !status.is_connected || status.handled == number);
        if let Ok(Ok(status)) = timeout(MAX_WAIT, done).await
            && let Some(why) = &status.full
        {
            bail!("{why}");
        }
        Ok(())
    }
}

impl Publisher {
    /// Reads the keys, so that a mistake in them is reported at start-up.
    pub fn new(config: Config, folder: &Path) -> Result<Self> {
        let settings = config.publish.as_ref();
        let settings = settings.context("add a [publish] table with a `private_key_file`")?;
        nats::options(&config.nats)?;
        Ok(Self {
            key: PrivateKey::read(&settings.private_key_file)?,
            config: Arc::new(config),
            folder: folder.into(),
            serial: 0,
            published: None,
        })
    }

    /// Publishes the revision that is in the folder.
    pub fn once(mut self) -> Result<()> {
        runtime::block_on(async {
            let config = self.config.clone();
            let mut bucket = self.open(&Connection::connect(&config).await?).await?;
            self.publish(&mut bucket).await?;
            bucket.remove_unused(Duration::ZERO).await
        })
    }

    /// Starts a thread that publishes on request, and repairs the bucket if it is damaged.
    pub fn start(mut self, monitoring: &Monitoring) -> Result<PublishHandle> {
        let help = "Whether NATS holds the latest policy.";
        let is_current = monitoring.register(IntGauge::new("picket_export_published", help)?)?;
        let (requests, mut requested) = watch::channel(0);
        let (report, status) = watch::channel(Status::default());
        let config = self.config.clone();
        runtime::spawn_thread("publish", async move || {
            let work = async |nats: &Connection<'_>| {
                let ended = (self.keep_current(nats, &mut requested, &report, &is_current)).await;
                is_current.set(0);
                report.send_replace(Status::default());
                ended
            };
            Connection::retry_forever(&config, "the fleet keeps its last revision", work).await
        })?;
        Ok(PublishHandle { requests, status })
    }

    async fn keep_current(
        &mut self,
        nats: &Connection<'_>,
        requests: &mut watch::Receiver<u64>,
        status: &watch::Sender<Status>,
        is_current: &IntGauge,
    ) -> Result<Infallible> {
        let mut bucket = self.open(nats).await?;
        status.send_modify(|status| status.is_connected = true);
        // What an earlier run left in the folder may be older than what the fleet has.
        requests.wait_for(|number| *number > 0).await?;
        let (mut checked, mut last_error) = (Instant::now(), RepeatedError::default());
        loop {
            let handled = *requests.borrow_and_update();
            let full = match self.publish(&mut bucket).await {
                Ok(()) => None,
                Err(why) if is_full(&why) => {
                    Some(format!("NATS has no room for the policy: {why}"))
                }
                Err(why) => return Err(why),
            };
            if let Some(why) = &full {
                last_error.report(why.clone());
            } else if is_current.get() == 0 {
                last_error.clear();
                log::info!("publishing to the fleet {}", self.config.fleet);
            }
            is_current.set(full.is_none().into());
            status.send_modify(|status| (status.handled, status.full) = (handled, full));
            bucket.remove_unused(GRACE).await?;
            if checked.elapsed() >= CHECK_INTERVAL {
                bucket.verify().await?;
                checked = Instant::now();
            }
            if let Ok(changed) = timeout(CHECK_INTERVAL, requests.changed()).await {
                changed?;
            }
        }
    }

    async fn open(&mut self, nats: &Connection<'_>) -> Result<PolicyBucket> {
        let store = nats.open_or_create(Bucket::Policy).await?;
        let (keys, fleet) = (self.key.public(), &self.config.fleet.0);
        let signed = store.get(HEAD_KEY).await?;
        let head = signed.and_then(|signed| keys.verify(&signed, fleet).ok());
        self.serial = self.serial.max(head.as_ref().map_or(0, |head| head.serial));
        self.published = None;
        PolicyBucket::open(nats.jetstream(), store, head.as_ref()).await
    }

    /// If NATS is full, removes what the fleet's current revision does not need and tries again.
    async fn publish(&mut self, bucket: &mut PolicyBucket) -> Result<()> {
        let mut retries = 0..1;
        loop {
            let result = self.try_publish(bucket).await;
            if !result.as_ref().is_err_and(is_full) {
                return result;
            }
            bucket.remove_unused(Duration::ZERO).await?;
            if retries.next().is_none() {
                return result;
            }
        }
    }

    async fn try_publish(&mut self, bucket: &mut PolicyBucket) -> Result<()> {
        let mut listing = Listing::read(&self.folder)?;
        if self.published == Some((listing.revision.clone(), listing.live.clone())) {
            return Ok(());
        }
        // The exporter may replace the revision meanwhile. Each attempt keeps the chunks it stored.
        let files = loop {
            let why = match bucket.put_files(&listing).await {
                Ok(files) => break files,
                Err(why) => why,
            };
            let latest = Listing::read(&self.folder)?;
            if latest.revision == listing.revision || !why.is::<picket_model::Error>() {
                return Err(why);
            }
            listing = latest;
        };
        // Using the clock keeps serials increasing even if this process and the bucket are both lost.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.serial = (self.serial + 1).max(now.as_millis() as u64);
        let head = Head {
            version: VERSION,
            fleet: self.config.fleet.to_string(),
            serial: self.serial,
            revision: listing.revision,
            live: listing.live,
            files: bucket.put_chunks(&serde_json::to_vec(&files)?).await?,
        };
        (bucket.put_head(&head, self.key.sign(&head)?.into(), files)).await?;
        self.published = Some((head.revision, head.live));
        Ok(())
    }
}
