//! An HTTP answer whose body may never end.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::trouble::excerpt;

/// Room for a discovery document, a key set or a certificate request.
const MAX_DOCUMENT_BYTES: usize = 4 << 20;
/// The API server itself gives a request up after a minute.
const BODY_TIMEOUT: Duration = Duration::from_secs(70);

pub type Body = BoxStream<'static, Result<Bytes>>;

pub struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    pub body: Body,
}

impl Response {
    pub fn new(status: StatusCode, body: Body) -> Self {
        Self {
            status,
            content_type: "application/json",
            body,
        }
    }

    pub fn of_json(status: StatusCode, value: &Value) -> Self {
        Self::new(status, stream::iter([Ok(value.to_string().into())]).boxed())
    }

    pub fn of_text(status: StatusCode, text: impl Into<String>) -> Self {
        Self {
            content_type: "text/plain; version=0.0.4; charset=utf-8",
            ..Self::new(status, stream::iter([Ok(text.into().into())]).boxed())
        }
    }

    /// Itself if it is a success, and otherwise a [`Refusal`].
    pub async fn accepted(self) -> Result<Self> {
        let status = self.status;
        if status.is_success() {
            return Ok(self);
        }
        let body = self.bytes(MAX_DOCUMENT_BYTES).await.unwrap_or_default();
        let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        Err(Refusal::new(status, parsed["message"].as_str().unwrap_or(&text)).into())
    }

    /// The whole body, or [`TooLarge`].
    pub async fn bytes(mut self, limit: usize) -> Result<Vec<u8>> {
        let read = async {
            let mut all = Vec::new();
            while let Some(chunk) = self.body.try_next().await? {
                anyhow::ensure!(all.len() + chunk.len() <= limit, TooLarge(limit));
                all.extend_from_slice(&chunk);
            }
            Ok(all)
        };
        let read = timeout(BODY_TIMEOUT, read).await;
        read.ok().context("the answer did not end in time")?
    }

    /// The small document of a successful answer.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let bytes = self.accepted().await?.bytes(MAX_DOCUMENT_BYTES).await?;
        // The parser's own message may quote a token.
        let parsed = serde_json::from_slice(&bytes).ok();
        parsed.context("the answer is not the JSON document that was asked for")
    }
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: &str) -> Self {
        let message = excerpt(message);
        Self { status, message }
    }

    /// The status of the refusal behind `error`, if there is one.
    pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.status, self.message)
    }
}

impl std::error::Error for Refusal {}

/// In the form of a Kubernetes `Status`, which every client can show.
impl From<Refusal> for Response {
    fn from(Refusal { status, message }: Refusal) -> Self {
        let body = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": status.as_u16(), "message": message,
        });
        Self::of_json(status, &body)
    }
}

/// A body or line went past this many bytes.
#[derive(Debug)]
pub struct TooLarge(pub usize);

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "more than {} MiB, the limit", self.0 >> 20)
    }
}

impl std::error::Error for TooLarge {}
