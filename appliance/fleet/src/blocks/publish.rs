//! Reads and changes the fleet's blocks, where the signing key is.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use async_nats::jetstream::kv::{Store, UpdateErrorKind};
use picket_model::Timestamp;
use picket_policy::BlockSet;
use picket_service::runtime;

use super::format::{KEY, List};
use crate::config::Config;
use crate::connection::{Bucket, Connection};
use crate::metrics::RefusalReason;
use crate::revision::PrivateKey;

/// How often a change is tried, if others change the list meanwhile.
const ATTEMPTS: usize = 5;
/// Room in a NATS message for its headers.
const HEADER_BYTES: usize = 256;

pub struct FleetBlocks {
    config: Config,
    key: PrivateKey,
}

impl FleetBlocks {
    pub fn new(config: Config) -> Result<Self> {
        let settings = config.publish.as_ref().context(
            "a fleet's blocks are signed: run this where the exporter's fleet.toml has a [publish] table",
        )?;
        let key = PrivateKey::read(&settings.private_key_file)?;
        Ok(Self { config, key })
    }

    pub fn read(&self) -> Result<BlockSet> {
        runtime::block_on(async {
            let nats = Connection::connect(&self.config).await?;
            let store = nats.open_or_create(Bucket::Blocks).await?;
            Ok(self.fetch(&store).await?.0.set)
        })
    }

    /// Changes the list, and returns once NATS has stored it.
    pub fn edit<T>(&self, edit: impl Fn(&mut BlockSet) -> Result<T>) -> Result<T> {
        runtime::block_on(async {
            let nats = Connection::connect(&self.config).await?;
            let store = nats.open_or_create(Bucket::Blocks).await?;
            for _ in 0..ATTEMPTS {
                let (mut list, revision) = self.fetch(&store).await?;
                let result = edit(&mut list.set)?;
                // Using the clock keeps serials increasing even if the bucket is lost.
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                list.serial = (list.serial + 1).max(now.as_millis() as u64);
                let signed = list.sign(&self.key)?;
                let limit = nats.client.server_info().max_payload;
                ensure!(
                    signed.len() + HEADER_BYTES <= limit,
                    "the fleet's blocks would take {} bytes, and NATS's max_payload is {limit}: \
                     block ranges instead of addresses, or raise it",
                    signed.len()
                );
                match store.update(KEY, signed.into(), revision).await {
                    Ok(_) => return Ok(result),
                    Err(why) if why.kind() == UpdateErrorKind::WrongLastRevision => {}
                    Err(why) => bail!("cannot write {} (may this user?): {why}", store.name),
                }
            }
            bail!("others keep changing the fleet's blocks: try again")
        })
    }

    /// The list, and the revision of its key.
    async fn fetch(&self, store: &Store) -> Result<(List, u64)> {
        let fleet = &self.config.fleet.0;
        let Some(entry) = store.entry(KEY).await? else {
            return Ok((List::empty(fleet), 0));
        };
        let mut list = match List::verify(&entry.value, &self.key.public(), fleet) {
            Ok(list) => list,
            Err(RefusalReason::Unreadable) => bail!("a later release of picket wrote the list"),
            Err(_) => {
                log::warn!(
                    "this key did not sign the list of blocks in NATS, so it is ignored; each box \
                     keeps the blocks that it has"
                );
                List::empty(fleet)
            }
        };
        list.set.expire(Timestamp::now());
        Ok((list, entry.revision))
    }
}
