//! The agent's end.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::{Message, Subscriber};
use bytes::{Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, stream};
use hyper::StatusCode;
use picket_service::secret;
use tokio::time::timeout;

use super::{End, HEARTBEAT, MAX_PIECE_BYTES, Piece, Subjects};
use crate::api::Response;

/// An answer whose next piece is not asked for in this time is dropped.
const ABANDONED: Duration = Duration::from_secs(10);
/// What the headers of a piece may take of a message.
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

    /// Each request goes to one of the cluster's agents.
    pub async fn requests(&self) -> Result<Subscriber> {
        Ok(self
            .nats
            .queue_subscribe(self.subjects.open(), "agents".into())
            .await?)
    }

    /// Sends `response` a piece at a time, as each is asked for.
    pub async fn answer(
        &self,
        mut request: Message,
        response: impl Future<Output = Response> + Send + 'static,
    ) -> Result<()> {
        let stream = secret::random_name()?;
        let mut requests = self.nats.subscribe(self.subjects.next(&stream)).await?;
        let room = self.nats.max_payload().saturating_sub(HEADER_BYTES);
        let mut cutter = Cutter::new(response, room.clamp(1, MAX_PIECE_BYTES));
        for number in 0.. {
            let piece = Piece {
                stream: stream.clone(),
                number,
                ..cutter.cut().await
            };
            let reply = request.reply.context("the request wants no reply")?;
            self.nats
                .publish_with_headers(reply, piece.headers(), piece.data)
                .await?;
            if piece.end.is_some() {
                break;
            }
            request = timeout(ABANDONED, requests.next())
                .await?
                .context("NATS is away")?;
            ensure!(
                request.payload == (number + 1).to_string(),
                "a request is out of turn"
            );
        }
        Ok(())
    }
}

enum Part {
    Status(StatusCode),
    Data(Result<Bytes>),
}

/// Cuts a response into pieces, reading no further ahead than one of them.
struct Cutter {
    parts: BoxStream<'static, Part>,
    size: usize,
    unsent: BytesMut,
    end: Option<End>,
}

impl Cutter {
    fn new(response: impl Future<Output = Response> + Send + 'static, size: usize) -> Self {
        let parts = response.map(|response| {
            stream::iter([Part::Status(response.status)]).chain(response.body.map(Part::Data))
        });
        Self {
            parts: parts.flatten_stream().boxed(),
            size,
            unsent: BytesMut::new(),
            end: None,
        }
    }

    async fn cut(&mut self) -> Piece {
        let mut status = None;
        while self.end.is_none() && self.unsent.len() < self.size {
            // Once there is something to send, only what has already arrived joins it.
            let has_news = status.is_some() || !self.unsent.is_empty();
            let wait = if has_news { Duration::ZERO } else { HEARTBEAT };
            match timeout(wait, self.parts.next()).await {
                Ok(Some(Part::Status(code))) => status = Some(code),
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
        Piece {
            status,
            data,
            end,
            ..Piece::default()
        }
    }
}
