//! An HTTP response with a streamed body, as both clients and servers use it.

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

use crate::logging::excerpt;

/// Enough for a discovery document, a key set or a certificate request.
pub const MAX_DOCUMENT_BYTES: usize = 4 << 20;
/// Longer than the API server's own timeout of one minute.
const BODY_TIMEOUT: Duration = Duration::from_secs(70);

/// A longer `Retry-After` is shortened to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

pub type Body = BoxStream<'static, Result<Bytes>>;

pub struct Response {
    pub status: StatusCode,
    pub content_type: &'static str,
    /// The `Retry-After` header.
    pub retry_after: Option<Duration>,
    pub body: Body,
}

impl Response {
    pub fn new(status: StatusCode, body: Body) -> Self {
        Self {
            status,
            content_type: "application/json",
            retry_after: None,
            body,
        }
    }

    pub fn from_json(status: StatusCode, value: &Value) -> Self {
        Self::new(status, stream::iter([Ok(value.to_string().into())]).boxed())
    }

    pub fn from_text(status: StatusCode, text: impl Into<String>) -> Self {
        Self {
            content_type: "text/plain; version=0.0.4; charset=utf-8",
            ..Self::new(status, stream::iter([Ok(text.into().into())]).boxed())
        }
    }

    /// Turns an unsuccessful response into an [`HttpError`].
    pub async fn error_for_status(self) -> Result<Self> {
        let (status, retry_after) = (self.status, self.retry_after);
        if status.is_success() {
            return Ok(self);
        }
        let body = self.bytes(MAX_DOCUMENT_BYTES).await.unwrap_or_default();
        let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        let error = HttpError::new(status, parsed["message"].as_str().unwrap_or(&text));
        Err(HttpError {
            retry_after,
            ..error
        }
        .into())
    }

    /// Reads the whole body. Fails with [`TooLarge`] if it exceeds `limit` bytes.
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
        read.ok().context("timed out while reading the response")?
    }

    /// Parses the body of a successful response as a small JSON document.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        let bytes = self
            .error_for_status()
            .await?
            .bytes(MAX_DOCUMENT_BYTES)
            .await?;
        // The parser's own message may quote a token.
        let parsed = serde_json::from_slice(&bytes).ok();
        parsed.context("the response is not the expected JSON document")
    }
}

/// Parses a `Retry-After` header in seconds, the only form that Kubernetes sends.
pub fn parse_retry_after(header: &str) -> Option<Duration> {
    Some(Duration::from_secs(header.trim().parse().ok()?).min(MAX_RETRY_AFTER))
}

/// A response with a status other than success.
#[derive(Debug)]
pub struct HttpError {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    message: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: &str) -> Self {
        let message = excerpt(message);
        Self {
            status,
            retry_after: None,
            message,
        }
    }

    /// The status of the [`HttpError`] that caused `error`, if one did.
    pub fn status_of(error: &anyhow::Error) -> Option<StatusCode> {
        error.downcast_ref::<Self>().map(|error| error.status)
    }
}

impl fmt::Display for HttpError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.status, self.message)
    }
}

impl std::error::Error for HttpError {}

/// Formats the error as a Kubernetes `Status`, which every client can display.
impl From<HttpError> for Response {
    fn from(
        HttpError {
            status,
            retry_after,
            message,
        }: HttpError,
    ) -> Self {
        let body = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": status.as_u16(), "message": message,
        });
        Self {
            retry_after,
            ..Self::from_json(status, &body)
        }
    }
}

/// A body or line exceeded this many bytes.
#[derive(Debug)]
pub struct TooLarge(pub usize);

impl fmt::Display for TooLarge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "more than {} MiB, the limit", self.0 >> 20)
    }
}

impl std::error::Error for TooLarge {}
