//! A box's side: gives the daemon each new list that is signed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::kv::Store;
use bytes::Bytes;
use picket_control::{Client, ClientError, Command, Merged, SharedBlocks};
use picket_service::logging::RepeatedError;
use tokio::time::Instant;

use super::format::{KEY, List};
use crate::config::{Config, Follow};
use crate::connection::{self, Bucket, Connection};
use crate::metrics::{Metrics, RefusalReason};
use crate::revision::PublicKeys;

const POLL: Duration = Duration::from_millis(500);

pub struct BlockFollower {
    config: Arc<Config>,
    keys: PublicKeys,
    daemon: Client,
    metrics: Metrics,
    /// The last list that was fetched, and the bucket's last sequence number then.
    fetched: Option<(Bytes, u64)>,
    /// The version of the daemon's blocks when that list was last applied or refused. A daemon that
    /// has restarted has another, and gets the list again.
    handled: Option<u64>,
    last_error: RepeatedError,
}

impl BlockFollower {
    pub fn new(
        config: &Arc<Config>,
        settings: &Follow,
        daemon: Client,
        metrics: &Metrics,
    ) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            keys: PublicKeys::read(&settings.public_key_file)?,
            daemon,
            metrics: metrics.clone(),
            fetched: None,
            handled: None,
            last_error: RepeatedError::default(),
        })
    }

    pub async fn run(mut self) -> Infallible {
        let config = self.config.clone();
        let work = async |nats: &Connection<'_>| self.follow(nats).await;
        Connection::retry_forever(&config, "cannot follow the fleet's blocks", work).await
    }

    async fn follow(&mut self, nats: &Connection<'_>) -> Result<Infallible> {
        // Nothing is sent here. The subscription ends when the connection does.
        let mut idle = nats.client.subscribe(nats.client.new_inbox()).await?;
        self.fetched = None;
        loop {
            // The bucket does not exist until the first block.
            match nats.open(Bucket::Blocks).await {
                Ok(store) => self.fetch(&store).await?,
                Err(_) => self.fetched = None,
            }
            match self.apply() {
                // The box's report says when the daemon does not answer.
                Ok(()) | Err(ClientError::Connect { .. } | ClientError::HungUp) => {}
                Err(why) => {
                    (self.last_error).report(format!("cannot apply the fleet's blocks: {why}"))
                }
            }
            connection::next(&mut idle, Instant::now() + POLL).await?;
        }
    }

    async fn fetch(&mut self, store: &Store) -> Result<()> {
        let sequence = store.stream.cached_info().state.last_sequence;
        if self.fetched.as_ref().is_none_or(|it| it.1 != sequence) {
            self.fetched = store.get(KEY).await?.map(|signed| (signed, sequence));
            self.handled = None;
        }
        Ok(())
    }

    fn apply(&mut self) -> Result<(), ClientError> {
        let Some((signed, _)) = &self.fetched else {
            return Ok(());
        };
        let known = self.handled;
        let SharedBlocks { version, .. } = self.daemon.get(Command::BlockSet { known })?;
        if known == Some(version) {
            return Ok(());
        }
        let refusal = match List::verify(signed, &self.keys, &self.config.fleet.0) {
            Ok(list) => {
                let fleet_serial = Some(list.serial);
                let merged = (self.daemon).send(Command::MergeBlocks { fleet_serial }, &list.set);
                let merged: Merged = merged?.first()?;
                (merged == Merged::Replayed).then_some(RefusalReason::Replayed)
            }
            Err(refusal) => Some(refusal),
        };
        self.handled = Some(version);
        match refusal {
            Some(refusal) if known.is_none() => {
                self.metrics.blocks_refused.count(refusal);
                log::warn!("the blocks stay as they are: the fleet's list in NATS is {refusal}");
            }
            _ => _ = self.last_error.clear(),
        }
        Ok(())
    }
}
