//! A connection to NATS, and the fleet's buckets in it.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::kv::Store;
use async_nats::jetstream::stream;
use async_nats::{Client, Message, Subscriber, jetstream};
use futures_util::{StreamExt, TryStreamExt};
use picket_service::backoff::Backoff;
use picket_service::logging::RepeatedError;
use picket_service::nats;
use tokio::time::{Instant, sleep, timeout_at};

use crate::config::Config;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_millis(800));
/// After a connection has worked for this long, its next failure counts as a new one.
const STABLE: Duration = Duration::from_secs(10);
/// How long a box stays listed after its last report.
const STATE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Far more than the chunks of the largest policy, or the boxes of any fleet.
const MAX_KEYS: usize = 1_000_000;

/// A fleet's key-value buckets.
#[derive(Clone, Copy)]
pub enum Bucket {
    /// Only the exporter writes it.
    Policy,
    /// The fleet's blocks. Only the exporter's user writes it.
    Blocks,
    /// The boxes' reports and leases.
    State,
}

pub struct Connection<'a> {
    pub client: Client,
    config: &'a Config,
}

impl<'a> Connection<'a> {
    pub async fn connect(config: &'a Config) -> Result<Self> {
        let client = nats::connect(&config.nats).await?;
        Ok(Self { client, config })
    }

    /// Runs `work`, and runs it again on a new connection whenever it fails. `effect` tells the log
    /// what a failure means.
    pub async fn retry_forever(
        config: &Config,
        effect: &str,
        mut work: impl AsyncFnMut(&Connection) -> Result<Infallible>,
    ) -> Infallible {
        let (mut last_error, mut backoff) = (RepeatedError::default(), BACKOFF);
        loop {
            let began = Instant::now();
            let Err(why) = async { work(&Connection::connect(config).await?).await }.await;
            if began.elapsed() > STABLE {
                last_error.clear();
                backoff.reset();
            }
            last_error.report(format!("{effect}: {why:#}"));
            sleep(backoff.next_delay()).await;
        }
    }

    pub fn jetstream(&self) -> jetstream::Context {
        let mut context = jetstream::new(self.client.clone());
        context.set_timeout(REQUEST_TIMEOUT);
        context
    }

    fn name(&self, bucket: Bucket) -> String {
        let fleet = &self.config.fleet;
        match bucket {
            Bucket::Policy => format!("picket-{fleet}-policy"),
            Bucket::Blocks => format!("picket-{fleet}-blocks"),
            Bucket::State => format!("picket-{fleet}-state"),
        }
    }

    pub async fn open(&self, bucket: Bucket) -> Result<Store> {
        let name = self.name(bucket);
        let opened = self.jetstream().get_key_value(&name).await;
        opened.map_err(|why| anyhow!("cannot open {name}: {why}"))
    }

    /// An existing bucket is left as it is, so an operator may create it with other settings.
    pub async fn open_or_create(&self, bucket: Bucket) -> Result<Store> {
        if let Ok(store) = self.open(bucket).await {
            return Ok(store);
        }
        // async-nats' `create_key_value` first reads account details that NATS 2.9 does not return.
        let name = self.name(bucket);
        let config = stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            allow_direct: true,
            num_replicas: self.config.replicas.0,
            max_age: match bucket {
                Bucket::Policy | Bucket::Blocks => Duration::ZERO,
                Bucket::State => STATE_LIFETIME,
            },
            ..Default::default()
        };
        let made = self.jetstream().create_stream(config).await;
        let hint = "is JetStream on, and may this user create it?";
        made.map_err(|why| anyhow!("cannot create {name} ({hint}): {why}"))?;
        self.open(bucket).await
    }
}

/// The keys of `store` that start with `group` and a dot, without that prefix.
pub async fn keys(store: &Store, group: &str) -> Result<Vec<String>> {
    let start = format!("{}{group}.", store.prefix);
    let subjects = store.stream.info_with_subjects(format!("{start}*")).await?;
    let key = |(subject, _): (String, usize)| subject.trim_start_matches(&start).to_owned();
    Ok(subjects.take(MAX_KEYS).map_ok(key).try_collect().await?)
}

/// The next message, or `None` at `deadline`.
pub async fn next(subscriber: &mut Subscriber, deadline: Instant) -> Result<Option<Message>> {
    match timeout_at(deadline, subscriber.next()).await {
        Ok(None) => Err(anyhow!("the connection to NATS is lost")),
        message => Ok(message.ok().flatten()),
    }
}
