//! What the two boxes say over NATS.
//!
//! The box that wants flows asks for one batch at a time, and takes only the answer that repeats the
//! random number in its question. So the slower box sets the pace, and a batch that is replayed, or
//! arrives late or out of order, is never applied. One that is lost starts a new copy.

use anyhow::Result;
use async_nats::Subscriber;
use picket_model::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Pair;
use crate::bus::{self, Bus};
use crate::config::Token;
use crate::metrics::Refusal;

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub nonce: String,
    /// Without it, the question is only how the other box stands.
    pub pull: Option<Pull>,
}

#[derive(Serialize, Deserialize)]
pub struct Pull {
    pub ticket: String,
    /// Counts from zero, which begins a copy.
    pub number: u64,
    /// Whether the box that asks could take over.
    pub is_ready: bool,
}

/// To a [`Pull`] that can be met, its body is the batch.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub nonce: String,
    pub is_active: bool,
    /// Whether it has flows that the box that asks may lack.
    pub has_news: bool,
    /// Begins one copy, so that a replayed question cannot.
    pub ticket: String,
    /// The clusters behind each side, with the first batch.
    pub sides: Option<Vec<Vec<Name>>>,
}

/// One direction of questions, and the answers to them.
pub struct Line<'a> {
    pair: &'a Pair,
    bus: &'a Bus<'a>,
    out: String,
    inbox: String,
    messages: Subscriber,
}

impl<'a> Line<'a> {
    pub async fn asking(pair: &'a Pair, bus: &'a Bus<'a>) -> Result<Self> {
        Self::open(pair, bus, "question", "answer").await
    }

    pub async fn answering(pair: &'a Pair, bus: &'a Bus<'a>) -> Result<Self> {
        Self::open(pair, bus, "answer", "question").await
    }

    async fn open(pair: &'a Pair, bus: &'a Bus<'a>, says: &str, hears: &str) -> Result<Self> {
        let subject = |to: &Token, what| format!("picket.pair.{}.{to}.{what}", pair.config.fleet);
        let inbox = subject(&pair.name, hears);
        Ok(Self {
            pair,
            bus,
            out: subject(&pair.peer, says),
            messages: bus.client.subscribe(inbox.clone()).await?,
            inbox,
        })
    }

    pub async fn say(&self, header: &impl Serialize, body: &[u8]) -> Result<()> {
        let message = self.pair.seal.close(&self.out, header, body)?;
        let client = &self.bus.client;
        Ok(client.publish(self.out.clone(), message.into()).await?)
    }

    /// The next message that is from the other box, or `None` at `deadline`.
    pub async fn hear<T: DeserializeOwned>(
        &mut self,
        deadline: Instant,
    ) -> Result<Option<(T, Vec<u8>)>> {
        while let Some(message) = bus::next(&mut self.messages, deadline).await? {
            match self.pair.seal.open(&self.inbox, &message.payload) {
                Ok((header, body)) => return Ok(Some((header, body.to_vec()))),
                Err(refusal) => self.refuse(refusal),
            }
        }
        Ok(None)
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.pair.metrics.messages_refused.count(refusal);
    }
}
