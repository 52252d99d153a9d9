//! A connection to NATS, and where a fleet keeps things in it.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::jetstream::kv::Store;
use async_nats::jetstream::stream;
use async_nats::{Client, Message, Subscriber, jetstream};
use futures_util::{StreamExt, TryStreamExt};
use picket_service::nats;
use picket_service::trouble::Trouble;
use tokio::time::{Instant, sleep, timeout_at};

use crate::Config;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The pause before connecting again doubles between these.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A connection that has worked for this long has put the last trouble behind it.
const STEADY: Duration = Duration::from_secs(10);
/// How long a box that has fallen silent stays listed.
const STATE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Far above the chunks of the largest policy, or the boxes of any fleet.
const MAX_KEYS: usize = 1_000_000;

/// A fleet's two key-value buckets.
#[derive(Clone, Copy)]
pub enum Bucket {
    /// Only the exporter writes it.
    Policy,
    /// The boxes' reports and leases.
    State,
}

pub struct Bus<'a> {
    pub client: Client,
    config: &'a Config,
}

impl<'a> Bus<'a> {
    pub async fn connect(config: &'a Config) -> Result<Self> {
        let client = nats::connect(&config.nats).await?;
        Ok(Self { client, config })
    }

    /// Does `work`, on a new connection each time that it fails. `loss` is what a failure means.
    pub async fn keep(
        config: &Config,
        loss: &str,
        mut work: impl AsyncFnMut(&Bus) -> Result<Infallible>,
    ) -> Infallible {
        let (mut trouble, mut pause) = (Trouble::default(), FIRST_PAUSE);
        loop {
            let began = Instant::now();
            let Err(why) = async { work(&Bus::connect(config).await?).await }.await;
            if began.elapsed() > STEADY {
                trouble.clear();
                pause = FIRST_PAUSE;
            }
            trouble.report(format!("{loss}: {why:#}"));
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn jetstream(&self) -> jetstream::Context {
        let mut context = jetstream::new(self.client.clone());
        context.set_timeout(REQUEST_TIMEOUT);
        context
    }

    fn name(&self, bucket: Bucket) -> String {
        let fleet = &self.config.fleet;
        match bucket {
            Bucket::Policy => format!("picket-{fleet}-policy"),
            Bucket::State => format!("picket-{fleet}-state"),
        }
    }

    pub async fn open(&self, bucket: Bucket) -> Result<Store> {
        let name = self.name(bucket);
        let opened = self.jetstream().get_key_value(&name).await;
        opened.map_err(|why| anyhow!("cannot open {name}: {why}"))
    }

    /// A bucket that exists is left as it is, so an operator may make it with other settings.
    pub async fn open_or_make(&self, bucket: Bucket) -> Result<Store> {
        if let Ok(store) = self.open(bucket).await {
            return Ok(store);
        }
        // The client's own call for this first reads account details that NATS 2.9 does not give.
        let name = self.name(bucket);
        let config = stream::Config {
            name: format!("KV_{name}"),
            subjects: vec![format!("$KV.{name}.>")],
            max_messages_per_subject: 1,
            allow_direct: true,
            num_replicas: self.config.replicas.0,
            max_age: match bucket {
                Bucket::Policy => Duration::ZERO,
                Bucket::State => STATE_LIFETIME,
            },
            ..Default::default()
        };
        let made = self.jetstream().create_stream(config).await;
        let hint = "is JetStream on, and may this user make it?";
        made.map_err(|why| anyhow!("cannot make {name} ({hint}): {why}"))?;
        self.open(bucket).await
    }
}

/// The keys of `store` that start with `group` and a dot, without that start.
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
