//! The agent's side of the protocol.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{Message, Subscriber};
use bytes::{Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, stream};
use hyper::StatusCode;
use picket_service::response::Response;
use picket_service::secret;
use tokio::time::timeout;

use super::protocol::{Chunk, End, HEARTBEAT, MAX_CHUNK_BYTES, Subjects};

/// A response is dropped if its next chunk is not requested within this time.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The space in a message that is reserved for a chunk's headers.
const HEADER_BYTES: usize = 256;

#[derive(Clone)]
pub struct Responder {
    nats: async_nats::Client,
    subjects: Subjects,
}

impl Responder {
    pub fn new(nats: async_nats::Client, cluster: &str) -> Self {
        let subjects = Subjects::of(cluster);
        Self { nats, subjects }
    }

    /// Subscribes as part of a queue group, so that each request goes to one of the cluster's
    /// agents.
    pub async fn requests(&self) -> Result<Subscriber> {
        Ok(self
            .nats
            .queue_subscribe(self.subjects.open(), "agents".into())
            .await?)
    }

    /// Sends `response` one chunk at a time, as the exporter requests them.
    pub async fn respond(
        &self,
        mut request: Message,
        response: impl Future<Output = Response> + Send + 'static,
    ) -> Result<()> {
        let stream = secret::random_name()?;
        let mut requests = self.nats.subscribe(self.subjects.next(&stream)).await?;
        let room = self.nats.max_payload().saturating_sub(HEADER_BYTES);
        let mut chunker = Chunker::new(response, room.clamp(1, MAX_CHUNK_BYTES));
        for number in 0.. {
            let chunk = Chunk {
                stream: stream.clone(),
                number,
                ..chunker.next_chunk().await
            };
            let reply = request.reply.context("the request has no reply subject")?;
            self.nats
                .publish_with_headers(reply, chunk.headers(), chunk.data)
                .await?;
            if chunk.end.is_some() {
                break;
            }
            request = timeout(IDLE_TIMEOUT, requests.next())
                .await?
                .context("lost the connection to NATS")?;
            ensure!(
                request.payload == (number + 1).to_string(),
                "a request is out of order"
            );
        }
        Ok(())
    }
}

enum Part {
    Head(StatusCode, Option<Duration>),
    Data(Result<Bytes>),
}

/// Splits a response into chunks. It reads at most one chunk ahead.
struct Chunker {
    parts: BoxStream<'static, Part>,
    size: usize,
    unsent: BytesMut,
    end: Option<End>,
}

impl Chunker {
    fn new(response: impl Future<Output = Response> + Send + 'static, size: usize) -> Self {
        let parts = response.map(|response| {
            let head = Part::Head(response.status, response.retry_after);
            stream::iter([head]).chain(response.body.map(Part::Data))
        });
        Self {
            parts: parts.flatten_stream().boxed(),
            size,
            unsent: BytesMut::new(),
            end: None,
        }
    }

    async fn next_chunk(&mut self) -> Chunk {
        let (mut status, mut retry_after) = (None, None);
        while self.end.is_none() && self.unsent.len() < self.size {
            // Once there is something to send, add only data that has already arrived.
            let has_data = status.is_some() || !self.unsent.is_empty();
            let wait = if has_data { Duration::ZERO } else { HEARTBEAT };
            match timeout(wait, self.parts.next()).await {
                Ok(Some(Part::Head(code, delay))) => (status, retry_after) = (Some(code), delay),
                Ok(Some(Part::Data(Ok(data)))) => self.unsent.extend_from_slice(&data),
                Ok(Some(Part::Data(Err(_)))) => self.end = Some(End::Broken),
                Ok(None) => self.end = Some(End::Whole),
                Err(_) => break,
            }
        }
        let data = self
            .unsent
            .split_to(self.size.min(self.unsent.len()))
            .freeze();
        let end = self.end.filter(|_| self.unsent.is_empty());
        Chunk {
            status,
            retry_after,
            data,
            end,
            ..Chunk::default()
        }
    }
}
