//! An attacker who can read and write everything in NATS, and has none of picket's keys.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Client, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use pcap_tests::live::pair::{INTRUDER, Pair};
use picket_model::Nats;
use tokio::runtime::{Builder, Runtime};

pub struct Intruder {
    client: Client,
    runtime: Runtime,
    bucket: &'static str,
}

impl Intruder {
    pub fn join(pair: &Pair) -> Result<Self> {
        let settings = Nats {
            url: vec![pair.nats.url()],
            ca_file: Some(pair.nats.ca_file().into()),
            user: Some(INTRUDER.into()),
            password_file: Some(pair.path("password")),
            ..Nats::default()
        };
        pair.management.run(|| {
            let runtime = Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()?;
            let client = runtime.block_on(picket_service::nats::connect(&settings))?;
            Ok(Self {
                client,
                runtime,
                bucket: "picket-prod-policy",
            })
        })
    }

    /// Makes it read and write this bucket instead of the policy's.
    pub fn in_bucket(mut self, bucket: &'static str) -> Self {
        self.bucket = bucket;
        self
    }

    pub fn listen(&self, subject: &'static str) -> Result<Subscriber> {
        let _entered = self.runtime.enter();
        let subscriber = self.runtime.block_on(self.client.subscribe(subject))?;
        self.round_trip();
        Ok(subscriber)
    }

    /// All that the server has sent so far.
    pub fn heard(&self, mut subscriber: Subscriber) -> Vec<Bytes> {
        let _entered = self.runtime.enter();
        self.round_trip();
        std::iter::from_fn(|| Some(subscriber.next().now_or_never()??.payload)).collect()
    }

    fn round_trip(&self) {
        // The server says at once that nobody answers.
        let _ = self
            .runtime
            .block_on(self.client.request("nobody", Bytes::new()));
    }

    pub fn publish(&self, subject: &'static str, message: Bytes) -> Result<()> {
        Ok(self
            .runtime
            .block_on(self.client.publish(subject, message))?)
    }

    async fn store(&self) -> Result<async_nats::jetstream::kv::Store> {
        let mut context = async_nats::jetstream::new(self.client.clone());
        context.set_timeout(Duration::from_secs(60));
        Ok(context.get_key_value(self.bucket).await?)
    }

    pub fn get(&self, key: &str) -> Result<Bytes> {
        let get = async { self.store().await?.get(key).await?.context("no such key") };
        self.runtime.block_on(get)
    }

    pub fn put(&self, key: &str, value: Bytes) -> Result<()> {
        self.runtime.block_on(async {
            self.store().await?.put(key, value).await?;
            Ok(())
        })
    }

    /// The keys of the stored chunks.
    pub fn chunks(&self) -> Result<Vec<String>> {
        self.runtime.block_on(async {
            let keys = self.store().await?.keys().await?;
            let keys: Vec<_> = keys.filter_map(async |key| key.ok()).collect().await;
            Ok(keys.into_iter().filter(|key| key != "head").collect())
        })
    }
}
