//! HTTP GETs carried over NATS request and reply.
//!
//! The box sends a path to `picket.api.CLUSTER.open`. The reply is piece 0 of the answer, and names
//! a stream. The box then asks `picket.api.CLUSTER.next.STREAM` for piece 1, 2 and so on, until one
//! is marked as the last. With nothing to say, the agent sends an empty piece after a second.
//!
//! Because the box pulls, a long list cannot overrun it or the NATS server. NATS may lose any
//! message: a piece that is late or out of turn ends the answer with an error, never with a gap.

mod client;
mod responder;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{HeaderMap, Message};
use bytes::Bytes;
use hyper::StatusCode;

pub use client::Client;
pub use responder::Responder;

/// The longest that the agent holds a request for a piece.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// The most data in a piece. NATS allows 1 MiB by default.
const MAX_PIECE_BYTES: usize = 256 << 10;

const STREAM: &str = "Picket-Stream";
const NUMBER: &str = "Picket-Piece";
const STATUS: &str = "Picket-Status";
const END: &str = "Picket-End";

#[derive(Clone)]
struct Subjects(String);

impl Subjects {
    fn of(cluster: &str) -> Self {
        // With its dot, `a.b` would fall under the permissions of `a`.
        Self(format!("picket.api.{}", cluster.replace('.', "~")))
    }

    fn open(&self) -> String {
        format!("{}.open", self.0)
    }

    fn next(&self, stream: &str) -> String {
        format!("{}.next.{stream}", self.0)
    }
}

picket_model::keywords! {
    enum End {
        Whole = "whole",
        /// The agent lost the API server in mid-answer.
        Broken = "broken",
    }
}

#[derive(Default)]
struct Piece {
    stream: String,
    number: u64,
    /// In the first piece after the API server has answered.
    status: Option<StatusCode>,
    data: Bytes,
    end: Option<End>,
}

impl Piece {
    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(STREAM, self.stream.as_str());
        headers.insert(NUMBER, self.number.to_string());
        if let Some(status) = self.status {
            headers.insert(STATUS, status.as_str());
        }
        if let Some(end) = self.end {
            headers.insert(END, end.as_str());
        }
        headers
    }

    /// Reads a reply, which must be the piece `number`.
    fn read(message: Message, number: u64) -> Result<Self> {
        let headers = message.headers.unwrap_or_default();
        let header = |name| headers.get(name).map(|value| value.as_str());
        // The name goes into a subject, which the peer must not be able to choose.
        let is_name = |name: &&str| {
            (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric())
        };
        let stream = header(STREAM)
            .filter(is_name)
            .context("the reply is not an agent's")?;
        ensure!(
            header(NUMBER) == Some(&number.to_string()),
            "a piece of the agent's answer is missing"
        );
        ensure!(
            message.payload.len() <= MAX_PIECE_BYTES,
            "the agent's piece is too large"
        );
        Ok(Self {
            stream: stream.into(),
            number,
            status: header(STATUS).map(str::parse).transpose()?,
            data: message.payload,
            end: header(END).map(|end| end.parse().unwrap_or(End::Broken)),
        })
    }
}
