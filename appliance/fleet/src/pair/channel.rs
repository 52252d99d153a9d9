//! The messages with which a pair copies flows over NATS.
//!
//! The receiving box requests one batch at a time, and accepts only the response that repeats its
//! request's nonce. So the slower box sets the pace, and a replayed, late or reordered batch is
//! never applied. If a batch is lost, the copy starts again.

use anyhow::Result;
use async_nats::Subscriber;
use picket_model::Name;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::context::PairContext;
use crate::config::SafeName;
use crate::connection::{self, Connection};
use crate::metrics::RefusalReason;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub nonce: String,
    /// Without it, the request asks only for the peer's status.
    pub pull: Option<Pull>,
}

#[derive(Serialize, Deserialize)]
pub struct Pull {
    pub ticket: String,
    /// The batch's number. Zero starts a copy.
    pub number: u64,
    /// Whether the requesting box is ready to take over.
    pub is_ready: bool,
}

/// In response to a valid [`Pull`], the message's body is the batch.
#[derive(Serialize, Deserialize)]
pub struct Response {
    pub nonce: String,
    pub is_active: bool,
    /// Whether this box has flows that the requesting box may lack.
    #[serde(rename = "has_news")]
    pub has_unsent_flows: bool,
    /// Starts one copy and is then replaced, so that a replayed request cannot start another.
    pub ticket: String,
    /// The clusters behind each side. Sent with the first batch.
    pub sides: Option<Vec<Vec<Name>>>,
}

/// Carries requests in one direction, and responses in the other.
pub struct Channel<'a> {
    pair: &'a PairContext,
    nats: &'a Connection<'a>,
    out: String,
    inbox: String,
    messages: Subscriber,
}

impl<'a> Channel<'a> {
    pub async fn client(pair: &'a PairContext, nats: &'a Connection<'a>) -> Result<Self> {
        Self::open(pair, nats, "question", "answer").await
    }

    pub async fn server(pair: &'a PairContext, nats: &'a Connection<'a>) -> Result<Self> {
        Self::open(pair, nats, "answer", "question").await
    }

    pub async fn open(
        pair: &'a PairContext,
        nats: &'a Connection<'a>,
        sends: &str,
        receives: &str,
    ) -> Result<Self> {
        let subject =
            |to: &SafeName, what| format!("picket.pair.{}.{to}.{what}", pair.config.fleet);
        let inbox = subject(&pair.name, receives);
        Ok(Self {
            pair,
            nats,
            out: subject(&pair.peer, sends),
            messages: nats.client.subscribe(inbox.clone()).await?,
            inbox,
        })
    }

    pub async fn send(&self, header: &impl Serialize, body: &[u8]) -> Result<()> {
        let message = self.pair.key.sign(&self.out, header, body)?;
        let client = &self.nats.client;
        Ok(client.publish(self.out.clone(), message.into()).await?)
    }

    /// The next authentic message from the peer, or `None` at `deadline`.
    pub async fn receive<T: DeserializeOwned>(
        &mut self,
        deadline: Instant,
    ) -> Result<Option<(T, Vec<u8>)>> {
        while let Some(message) = connection::next(&mut self.messages, deadline).await? {
            match self.pair.key.verify(&self.inbox, &message.payload) {
                Ok((header, body)) => return Ok(Some((header, body.to_vec()))),
                Err(refusal) => self.refuse(refusal),
            }
        }
        Ok(None)
    }

    pub fn refuse(&self, refusal: RefusalReason) {
        self.pair.metrics.messages_refused.count(refusal);
    }
}
