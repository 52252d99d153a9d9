//! The subjects and messages that the exporter and the agent exchange.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{HeaderMap, Message};
use bytes::Bytes;
use hyper::StatusCode;
use picket_service::response::parse_retry_after;

/// The agent replies within this time, with an empty chunk if it has no data.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// NATS allows 1 MiB in a message by default.
pub const MAX_CHUNK_BYTES: usize = 256 << 10;

const STREAM: &str = "Picket-Stream";
const NUMBER: &str = "Picket-Piece";
const STATUS: &str = "Picket-Status";
const RETRY_AFTER: &str = "Picket-Retry-After";
const END: &str = "Picket-End";

#[derive(Clone)]
pub struct Subjects(String);

impl Subjects {
    pub fn of(cluster: &str) -> Self {
        // A dot separates subject tokens, so the permissions for cluster `a` would cover `a.b`.
        Self(format!("picket.api.{}", cluster.replace('.', "~")))
    }

    pub fn open(&self) -> String {
        format!("{}.open", self.0)
    }

    pub fn next(&self, stream: &str) -> String {
        format!("{}.next.{stream}", self.0)
    }
}

picket_model::keywords! {
    pub enum End {
        Whole = "whole",
        /// The agent's connection to the API server failed before the body ended.
        Broken = "broken",
    }
}

#[derive(Default)]
pub struct Chunk {
    pub stream: String,
    pub number: u64,
    /// Set in the first chunk after the API server has responded.
    pub status: Option<StatusCode>,
    /// The API server's `Retry-After` header, in the chunk that has the status.
    pub retry_after: Option<Duration>,
    pub data: Bytes,
    pub end: Option<End>,
}

impl Chunk {
    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(STREAM, self.stream.as_str());
        headers.insert(NUMBER, self.number.to_string());
        if let Some(status) = self.status {
            headers.insert(STATUS, status.as_str());
        }
        if let Some(delay) = self.retry_after {
            headers.insert(RETRY_AFTER, delay.as_secs().to_string());
        }
        if let Some(end) = self.end {
            headers.insert(END, end.as_str());
        }
        headers
    }

    /// Parses a reply, and checks that it is chunk `number`.
    pub fn read(message: Message, number: u64) -> Result<Self> {
        let headers = message.headers.unwrap_or_default();
        let header = |name| headers.get(name).map(|value| value.as_str());
        // The name becomes part of a subject, so it must not contain dots or wildcards.
        let is_name = |name: &&str| {
            (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric())
        };
        let stream = header(STREAM)
            .filter(is_name)
            .context("the reply is not from a picket agent")?;
        ensure!(
            header(NUMBER) == Some(&number.to_string()),
            "a chunk of the agent's response is missing"
        );
        ensure!(
            message.payload.len() <= MAX_CHUNK_BYTES,
            "the agent's chunk is too large"
        );
        Ok(Self {
            stream: stream.into(),
            number,
            status: header(STATUS).map(str::parse).transpose()?,
            retry_after: header(RETRY_AFTER).and_then(parse_retry_after),
            data: message.payload,
            end: header(END).map(|end| end.parse().unwrap_or(End::Broken)),
        })
    }
}
